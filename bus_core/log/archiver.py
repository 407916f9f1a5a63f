"""Moves messages from the journal to their stores' files.

A block leaves the journal only when all its rows are in files, and those files are recorded. When
that falls behind, publishers wait.
"""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np
from gevent.event import Event
from gevent.lock import RLock

from bus_core.clock import SteadyClock
from bus_core.errors import BusError, FileDamagedError, NewerFormatError, OverloadedError
from bus_core.log.backlog import MAX_WAIT, Backlog, Piece, split_by_store
from bus_core.log.block import Added, Block
from bus_core.log.catalog import Catalog, File
from bus_core.log.files import FileWriter
from bus_core.log.journal import Journal
from bus_core.log.stores import Store
from bus_core.schema import Ints, numbers
from bus_core.threads import Chore, side_by_side

PRESSURE_BYTES = 160 << 20
"""Above this, the stores that hold up the older half of the tail are flushed early."""
FULL_BYTES = 256 << 20
_PUBLISHER_PATIENCE = 10.0
_STORES_AT_ONCE = 16
"""More than there are writers, so that their records share commits."""
_SAVE_INTERVAL = 0.5
_NEVER = np.iinfo(np.int64).max


class Archiver:
    def __init__(
        self, journal: Journal, catalog: Catalog, clock: SteadyClock, max_file_size: int
    ) -> None:
        self._journal = journal
        self._tail = journal.tail
        self._catalog = catalog
        self._clock = clock
        self._lock = RLock()
        self._room = Event()
        self._saved_at, self._deadline = -math.inf, math.inf
        self.writer = FileWriter(catalog, journal, max_file_size)
        self.backlog = Backlog(max_file_size)
        self._archived = {store.id: journal.stores.floor(store) - 1 for store in journal.stores.all}
        """By store id, the seq up to which nothing is left to write."""
        self._recover()
        journal.on_commit.append(self._count)
        self.chore = Chore("archiver", self.step, 0.25)

    def _recover(self) -> None:
        for file in list(self.writer.unsure):
            try:
                self.writer.reconcile(file)
            except NewerFormatError:
                raise
            except BusError:
                continue  # It stays unsure, and is tried again before its store is written.
        for file in self._catalog:
            self._archived[file.store.id] = max(
                self._archived[file.store.id], file.contents.last_seq
            )
        archived = self._archived_array(self._archived)
        for block in self._tail.blocks:
            waiting = block.store_ids[numbers(block.batch, "seq") > archived[block.store_ids]]
            self.backlog.add(block, waiting, -math.inf)

    def _archived_array(self, store_ids: Collection[int]) -> Ints:
        archived = np.full(len(self._journal.stores.all), _NEVER)
        archived[list(store_ids)] = [self._archived.get(store_id, 0) for store_id in store_ids]
        return archived

    def _count(self, block: Block, _: Added) -> None:
        full = self.backlog.add(block, block.store_ids, self._clock.monotonic())
        if full or self._tail.nbytes > PRESSURE_BYTES:
            self.chore.wake()

    @property
    def archived_seq(self) -> int:
        return self.backlog.first_seq(self._tail.head) - 1

    def wait_for_room(self) -> None:
        while self._tail.nbytes > FULL_BYTES:
            self._room.clear()
            if not self._room.wait(_PUBLISHER_PATIENCE):
                raise OverloadedError(
                    "Messages arrive faster than they can be written to files"
                    f"{f' ({self.chore.failure})' if self.chore.failure else ''}. Retry shortly."
                )

    def step(self) -> None:
        """Writes what is due."""
        with self._lock:
            now, tail = self._clock.monotonic(), self._tail
            self._release()
            pressed = tail.nbytes > PRESSURE_BYTES
            holds_up = tail.blocks[len(tail.blocks) // 2].last_seq if pressed else 0
            floors = self._journal.stores.counters["floor_seq"]
            full, overdue = set(), set()
            for store_id, waiting in self.backlog.stores.items():
                if self.backlog.is_full(waiting):
                    full.add(store_id)
                elif (
                    now - waiting.since >= MAX_WAIT
                    or waiting.first_seq <= holds_up
                    or waiting.last_seq < floors[store_id]
                ):
                    overdue.add(store_id)
            self._flush(overdue, full)
            if now - self._saved_at >= _SAVE_INTERVAL:
                self._save()

    def drain(self, *, forget: bool = False) -> None:
        """Writes everything that is acknowledged so far, and takes it out of the journal.

        With `forget` it leaves the tail too, so that files alone hold it.
        """
        with self._lock:
            self._tail.cut()
            self._flush(set(self.backlog.stores))
            self._save()
            if forget:
                self._tail.release(self.archived_seq, keep_bytes=0)

    def seal(self, chosen: Callable[[File], bool], *, drain: bool = False) -> list[File]:
        """Seals the chosen active files. One that turns out damaged does not stop the others."""
        with self._lock:
            if drain:
                self.drain()
            files = [file for file in self._catalog if file.state == "active" and chosen(file)]
            return list(compress(files, side_by_side(self._seal, files, _STORES_AT_ONCE)))

    def _seal(self, file: File) -> bool:
        with suppress(FileDamagedError):
            self._settle(file)
            return self.writer.seal(file)
        return False

    def _save(self) -> None:
        if self._journal.needs_saving(archived_seq := self.archived_seq):
            self._saved_at = self._clock.monotonic()
            self._journal.save(archived_seq)

    def _release(self) -> None:
        self._tail.release(self.archived_seq)
        if self._tail.nbytes <= FULL_BYTES:
            self._room.set()

    def _settle(self, file: File) -> None:
        if file in self.writer.unsure and (ahead := self.writer.reconcile(file)):
            self._advance(file.store.id, ahead, file.contents.last_seq)

    def _advance(self, store_id: int, count: int, last_seq: int) -> None:
        self._archived[store_id] = last_seq
        self.backlog.remove(store_id, count, last_seq)

    def _flush(self, whole: set[int], full: Collection[int] = ()) -> None:
        """Writes all that the `whole` stores have waiting, and whole row groups of the `full`."""
        store_ids, failures = whole.union(full), []
        for file in [file for file in self.writer.unsure if file.store.id in store_ids]:
            try:
                with suppress(FileDamagedError):
                    self._settle(file)
            except BusError as error:
                failures.append(error)
                store_ids.discard(file.store.id)
        if store_ids := store_ids & self.backlog.stores.keys():
            failures += self._write(store_ids, whole)
        if failures:
            raise failures[0]

    def _write(self, store_ids: set[int], whole: set[int]) -> list[BusError]:
        """One store's failure does not stop the others."""
        waiting, failures = self.backlog.stores, []
        floors = self._journal.stores.counters["floor_seq"].tolist()
        if any(floors[store_id] > waiting[store_id].first_seq for store_id in store_ids):
            self._journal.save()  # Expired rows are left out only once their floor is on disk.
        head, archived = self._tail.head, self._archived_array(store_ids)
        after = min(waiting[store_id].first_seq for store_id in store_ids) - 1
        by_store = self.writer.thread.run(
            split_by_store, self._tail.after(after), archived, self.backlog.piece_bytes
        )

        def write(store_id: int) -> None:
            pieces = by_store.pop(store_id)
            if self._clock.monotonic() >= self._deadline:
                return
            if remainder := store_id not in whole and len(pieces) > 1 and not pieces[-1].full:
                pieces.pop()
            try:
                self._write_store(self._journal.stores.all[store_id], pieces, floors[store_id])
            except BusError as error:
                failures.append(error)
            else:
                if not remainder and store_id in waiting:
                    waiting[store_id].first_seq = head + 1

        side_by_side(write, list(by_store), _STORES_AT_ONCE)
        return failures

    def _write_store(self, store: Store, pieces: list[Piece], floor: int) -> None:
        while pieces:
            piece = pieces.pop(0)
            seqs = numbers(piece.rows, "seq")
            if expired := int(seqs.searchsorted(floor)):
                piece = replace(
                    piece, rows=piece.rows[expired:], topic_ids=piece.topic_ids[expired:]
                )
            if len(piece.rows):
                self.writer.append(store, piece)
            self._advance(store.id, len(seqs), int(seqs[-1]))
            if waiting := self.backlog.stores.get(store.id):
                waiting.since = self._clock.monotonic()
            self._release()
            for file in self._catalog.by_store[store][-2:]:
                if self.writer.is_finished(file):
                    self.writer.seal(file)

    def close(self, patience: float) -> None:
        """What is not written in time stays in the journal."""
        self._deadline = self._clock.monotonic() + patience
        self.chore.stop()
        with suppress(BusError):
            self.drain()
        self.writer.thread.close()
