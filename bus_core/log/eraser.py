"""Erasing: each file that holds a matching message is replaced by a copy without it.

An erasure is recorded before it begins and can be repeated, so a crash only delays it. It reaches
expired rows too, since their bytes are still on the disk.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from gevent.lock import Semaphore

from bus_core import codec, disk
from bus_core.bodies import Erase, Erased
from bus_core.errors import InvalidRequestError, StorageFailedError
from bus_core.log import duckfile
from bus_core.log.archiver import Archiver
from bus_core.log.backlog import PIECE_BYTES
from bus_core.log.catalog import FILE_ERRORS, Catalog, Contents, File
from bus_core.log.files import grown
from bus_core.log.filter import Filter
from bus_core.log.history import Scan, fitting
from bus_core.log.journal import Journal
from bus_core.log.reader import Reader
from bus_core.log.removal import OUTLINE, Rows, discount
from bus_core.log.repeats import RecentIds, id_names
from bus_core.log.retention import Retention
from bus_core.log.state import State
from bus_core.log.tally import TALLY, Tally
from bus_core.patterns import Patterns
from bus_core.schema import COLUMNS, Mask, distinct, numbers
from bus_core.statements import statements

SQL = statements("log")
DEAD_LETTERS = Patterns.parse(["!dead/*"])
ORIGIN_TAG = "bus.topic"
"""On a dead letter, the topic that it came from."""


def _filter(request: Erase) -> Filter:
    if not (request.topics or request.tags or request.key is not None):
        raise InvalidRequestError(
            'Name `topics`, a `key` or `tags`; topics ["*"] erases everything.'
        )
    return Filter(Patterns.parse(request.topics or ["*"]), tuple(request.tags.items()), request.key)


class Eraser:
    def __init__(
        self,
        state: State,
        journal: Journal,
        catalog: Catalog,
        archiver: Archiver,
        reader: Reader,
        retention: Retention,
        ids: RecentIds,
    ) -> None:
        self._state = state
        self._journal = journal
        self._catalog = catalog
        self._archiver = archiver
        self._reader = reader
        self._retention = retention
        self._ids = ids
        self._lock = Semaphore()
        self._replaced: list[File] = []
        self.unfinished = bool(state.read(SQL["erasures"]).fetchall())

    def erase(self, request: Erase) -> Erased:
        wanted, through = _filter(request), self._journal.tail.head
        self._retention.apply()
        erased = Erased(0, 0)
        for window in self._reader.scan(Scan(wanted, through, columns=("seq", "size")), 0):
            erased.count += len(window.batch)
            erased.bytes += int(numbers(window.batch, "size").sum())
        if not request.dry_run:
            values = (through, codec.to_json(request))
            self._state.write(
                lambda connection: connection.execute(SQL["add_erasure"], values).fetchall()
            )
            self.unfinished = True
            self.finish()
        return erased

    def finish(self) -> None:
        """Carries out every erasure that has begun."""
        with self._lock:
            while erasures := self._state.read(SQL["erasures"]).fetchall():
                erasure_id, through, request = erasures[0]
                if request:
                    self._carry_out(_filter(codec.from_json(request, Erase)), through)
                    self._state.execute(SQL["blank_erasure"], (erasure_id,))
                self._state.alone(_scrub)
                self._state.execute(SQL["forget_erasure"], (erasure_id,))
            self.unfinished = False

    def _carry_out(self, wanted: Filter, through: int) -> None:
        # Dead letters go last, so that none can be made of a message that is about to be erased.
        for dead in (False, True):
            head = self._journal.tail.head
            self._archiver.drain()
            self._journal.tail.release(head, keep_bytes=0)
            mask = self._journal.topics.matching(DEAD_LETTERS if dead else wanted.topics)
            for file in self._catalog:
                held = self._catalog.tally(file)["topic"]
                if mask[held[held < len(mask)]].any():
                    self._erase_from(file, wanted, head if dead else through, dead=dead)
        self._destroy_replaced()

    def _matches(self, wanted: Filter, rows: Rows, through: int, *, dead: bool) -> Mask:
        topics = self._journal.topics
        mask = wanted.topic_mask(topics)[rows.topic_ids]
        if dead:
            names, codes = distinct(
                pc.map_lookup(rows.batch["tags"], ORIGIN_TAG, "first").fill_null("")
            )
            mask = np.array([wanted.topics.matches(name) for name in names], np.bool_)[codes]
        return wanted.narrow(rows.batch, mask & (rows.seqs <= through))

    def _select(self, file: File, columns: tuple[str, ...], first: int, last: int) -> Rows | None:
        condition = f"seq BETWEEN {first} AND {last}"
        select = partial(
            duckfile.select,
            columns=columns,
            condition=condition,
            tables={},
            limit=duckfile.ROW_GROUP,
        )
        if not (table := self._catalog.read(file, select)):
            return None
        batch = pa.concat_batches(table.to_batches())
        return Rows(batch, self._reader.topic_ids(batch))

    def _outlines(self, file: File) -> Iterator[Rows]:
        """The whole file, in pieces whose payloads would fit in memory."""
        after = 0
        while rows := self._select(file, (*OUTLINE, "id"), after + 1, file.contents.last_seq):
            after = int(rows.seqs[-1])
            while rows:
                count = max(fitting(numbers(rows.batch, "size"), len(rows), PIECE_BYTES), 1)
                yield rows[:count]
                rows = rows[count:]

    def _erase_from(self, file: File, wanted: Filter, through: int, *, dead: bool) -> None:
        matches = partial(self._matches, wanted, through=through, dead=dead)
        if not any(matches(rows).any() for rows in self._outlines(file)):
            return
        self._archiver.seal(lambda active: active is file)
        copy = self._catalog.create(file.store, file.day)
        self._replaced.append(copy)
        held, gone = np.empty(0, TALLY), []
        for rows in self._outlines(file):
            mask = matches(rows)
            gone.append(rows[mask])
            if not mask.all() and (
                whole := self._select(file, COLUMNS, rows.seqs[0], rows.seqs[-1])
            ):
                held = self._copy(copy, held, whole[~mask])
        if copy.contents.count:
            sha256 = self._catalog.read(copy, disk.checksum)
            copy.contents = replace(copy.contents, sha256=sha256)
        with self._catalog.pins.writing(file):
            if not file.removed:
                self._swap(file, copy, held, gone)
        self._destroy_replaced()

    def _copy(self, copy: File, held: Tally, rows: Rows) -> Tally:
        writer, table = self._archiver.writer, pa.table(rows.batch)
        label = None if copy.contents.count else writer.label(copy)
        try:
            size = writer.thread.run(duckfile.append, self._catalog.root / copy.path, table, label)
        except FILE_ERRORS as error:
            raise disk.failure(error) from error
        copy.contents, held = grown(copy.contents, held, table, rows.topic_ids, size)
        return held

    def _swap(self, file: File, copy: File, held: Tally, gone: list[Rows]) -> None:
        """Does not wait, so readers, counters and subscriptions change at one moment."""
        journal, floor = self._journal, self._journal.stores.floor(file.store)
        journal.defer(object(), self._catalog.saving(file.id, Contents()))
        journal.defer(object(), self._catalog.saving(copy.id, copy.contents, held))
        self._catalog.substitute(file, copy, held)
        if file.removed:
            self._replaced.append(file)
        for rows in gone:
            if rows.batch["id"].null_count < len(rows):
                journal.defer(
                    object(), self._ids.forget(id_names(rows.topic_ids, rows.batch["id"]))
                )
            if counted := rows[rows.seqs >= floor]:
                discount(journal, file.store, counted.tally(), floor)
                if self._retention.claims:
                    self._retention.claims.removed(counted)
        self._retention.reconsider()

    def _destroy_replaced(self) -> None:
        self._journal.save()
        while self._replaced:
            self._catalog.destroy(self._replaced[-1])
            self._replaced.pop()


def _scrub(connection: sqlite3.Connection) -> None:
    """SQLite leaves deleted rows in free pages and in its log, so both are written anew."""
    connection.execute("VACUUM")
    [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if busy:
        raise StorageFailedError("Another program is reading the state. The erasure will go on.")
