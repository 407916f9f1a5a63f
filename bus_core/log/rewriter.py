"""Replaces a file by a copy that lacks some of its rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from bus_core import disk
from bus_core.log import duckfile
from bus_core.log.archiver import Archiver
from bus_core.log.backlog import PIECE_BYTES
from bus_core.log.catalog import FILE_ERRORS, Catalog, Contents, File
from bus_core.log.duckfile import ROW_GROUP, SIZES
from bus_core.log.files import grown
from bus_core.log.ids import RecentIds
from bus_core.log.journal import Journal
from bus_core.log.reader import Reader
from bus_core.log.removal import OUTLINE, Rows, discount
from bus_core.log.retention import Retention
from bus_core.log.tally import TALLY, Tally
from bus_core.log.windows import fitting, weights
from bus_core.schema import COLUMNS, Ints, Mask, numbers

_MOST_REMOVED_BYTES = 192 << 20
"""The outlines of removed rows stay in memory until the swap. More than this takes another copy."""


class Rewriter:
    def __init__(
        self,
        journal: Journal,
        catalog: Catalog,
        archiver: Archiver,
        reader: Reader,
        retention: Retention,
        ids: RecentIds,
    ) -> None:
        self._journal = journal
        self._catalog = catalog
        self._archiver = archiver
        self._reader = reader
        self._retention = retention
        self._ids = ids
        self._replaced: list[File] = []
        self.on_remove: list[Callable[[date, Ints], None]] = []
        """They are told the day and the topic ids of rows as they go, and must not wait."""

    def _select(self, file: File, columns: tuple[str, ...], first: int, last: int) -> Rows | None:
        condition = f"seq BETWEEN {first} AND {last}"
        select = partial(duckfile.select, columns=columns, condition=condition, tables={})
        if not (table := self._catalog.read(file, select)):
            return None
        batch = pa.concat_batches(table.to_batches())
        return Rows(batch, self._reader.topic_ids(batch))

    def _outlines(self, file: File) -> Iterator[Rows]:
        """The whole file, in pieces that would fit in memory with their payloads."""

        def sizes(path: Path) -> pa.Table:
            condition = f"seq BETWEEN {after + 1} AND {file.contents.last_seq}"
            return duckfile.select(path, SIZES, condition, {}, ROW_GROUP, PIECE_BYTES)

        after = 0
        while found := self._catalog.read(file, sizes):
            count = max(fitting(weights(found, COLUMNS), len(found), PIECE_BYTES), 1)
            first, after = after + 1, int(numbers(found, "seq")[count - 1])
            if rows := self._select(file, (*OUTLINE, "id"), first, after):
                yield rows

    def remove(self, file: File, matches: Callable[[Rows], Mask]) -> None:
        """One call at a time."""
        while any(matches(rows).any() for rows in self._outlines(file)):
            self._archiver.seal(lambda active: active is file)
            self._rewrite(file, matches)

    def _rewrite(self, file: File, matches: Callable[[Rows], Mask]) -> None:
        copy = self._catalog.create(file.store, file.day)
        self._replaced.append(copy)
        held, gone, room = np.empty(0, TALLY), [], _MOST_REMOVED_BYTES
        for rows in self._outlines(file):
            mask = matches(rows) & (room > 0)
            gone.append(rows[mask])
            room -= gone[-1].batch.nbytes
            whole = None if mask.all() else self._select(file, COLUMNS, rows.seqs[0], rows.seqs[-1])
            if whole:
                held = self._copy(copy, held, whole[~mask])
        if copy.contents.count:
            sha256 = self._catalog.read(copy, disk.checksum)
            copy.contents = replace(copy.contents, sha256=sha256)
        with self._catalog.pins.writing(file):
            if not file.removed:
                self._swap(file, copy, held, gone)
        self.destroy_replaced()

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
            for listener in self.on_remove:
                listener(file.day, rows.topic_ids)
            if hashes := self._ids.hashes(rows.topic_ids, rows.batch["id"]):
                journal.defer(object(), self._ids.forget(hashes))
            if counted := rows[rows.seqs >= floor]:
                removed = counted.tally()
                discount(journal, file.store, removed, counted.last_ns(removed), floor)
                if self._retention.claims:
                    self._retention.claims.removed(counted)
        self._retention.reconsider()

    def destroy_replaced(self) -> None:
        self._journal.save()
        while self._replaced:
            self._catalog.destroy(self._replaced[-1])
            self._replaced.pop()
