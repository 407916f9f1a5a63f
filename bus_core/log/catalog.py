"""Which files there are and what each holds.

A store's files are in seq order and do not overlap. A file may hold more than its record says,
never less, so readers go by the record.
"""

import heapq
import logging
import sqlite3
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np
from cachetools import LRUCache

from bus_core import disk
from bus_core.bodies import FileInfo, FileState
from bus_core.errors import BusError, FileDamagedError
from bus_core.log import duckfile
from bus_core.log.inspection import FILE_ERRORS as FILE_ERRORS
from bus_core.log.inspection import Contents as Contents
from bus_core.log.inspection import Depth, Signature, blames_machine, find_fault, signature
from bus_core.log.pins import Pins
from bus_core.log.state import Change, State
from bus_core.log.stores import Store, Stores
from bus_core.log.tally import TALLY, Tally
from bus_core.statements import statements
from bus_core.threads import Threads, side_by_side

SQL = statements("log")
_READERS = 4
R = TypeVar("R")
logger = logging.getLogger(__name__)


def file_path(folder: str, day: object, number: int) -> str:
    return f"stores/{folder}/{day}.{number}.duckdb"


@dataclass(slots=True, eq=False)
class File:
    """An erasure, holding the write pin, gives this object another id, number and contents."""

    id: int
    store: Store
    day: date
    number: int
    contents: Contents
    removed: bool = False
    opened: bool = False
    """Whether its format and number of rows have been checked since the start."""
    signature: Signature | None = None
    """As the bus last left or found it."""

    @property
    def path(self) -> str:
        return file_path(self.store.folder, self.day, self.number)

    @property
    def state(self) -> FileState:
        return "damaged" if self.contents.damage else "sealed" if self.contents.sha256 else "active"


_first_seq = attrgetter("contents.first_seq")
_last_seq = attrgetter("contents.last_seq")


class Catalog:
    def __init__(self, root: Path, state: State, stores: Stores) -> None:
        self.root = root
        self.pins = Pins()
        self.by_store: defaultdict[Store, list[File]] = defaultdict(list)
        self.erasures = 0
        """Grows when rows leave a file. What was read from files before is then out of date."""
        self._state = state
        self._stores = stores
        self._threads = Threads(_READERS)
        self.bus_id: str = state.read(SQL["bus"]).fetchall()[0][0]
        self._tallies: LRUCache[int, Tally] = LRUCache(64 << 20, lambda t: t.nbytes + 300)
        for file_id, store_id, day, number, *contents in state.read(SQL["files"]).fetchall():
            store, held = stores.all[store_id], Contents(*contents)
            file = File(file_id, store, date.fromisoformat(day), number, held)
            if held.count:
                self.by_store[store].append(file)
            else:
                self.destroy(file)

    def __iter__(self) -> Iterator[File]:
        return iter([file for files in self.by_store.values() for file in files])

    def between(self, after: int, through: int, store: Store | None = None) -> list[File]:
        """The files with unexpired rows in this range, by first seq."""

        def of(store: Store) -> Iterator[File]:
            files = self.by_store[store]
            start = bisect_right(files, max(after, self._stores.floor(store) - 1), key=_last_seq)
            return islice(files, start, bisect_right(files, through, key=_first_seq))

        stores = [store] if store else list(self.by_store)
        return list(heapq.merge(*map(of, stores), key=_first_seq))

    def info(self, file: File) -> FileInfo:
        held = file.contents
        return FileInfo(
            file.id,
            file.store.name,
            file.day,
            file.state,
            file.path,
            held.count,
            held.bytes,
            held.first_seq,
            held.last_seq,
            self._stores.floor(file.store),
            held.sha256,
        )

    def tally(self, file: File) -> Tally:
        if (tally := self._tallies.get(file.id)) is None:
            rows = self._state.read(SQL["tally"], (file.id,)).fetchall()
            tally = self._tallies[file.id] = np.frombuffer(rows[0][0] if rows else b"", TALLY)
        return tally

    def create(self, store: Store, day: date) -> File:
        """Reserves a name. The file joins its store when it is first recorded."""

        def change(connection: sqlite3.Connection) -> File:
            place = (store.id, day.isoformat())
            file = None
            while not file or (self.root / file.path).exists():  # A stranger's file is left alone.
                [(number,)] = connection.execute(SQL["next_file_number"], place)
                file = File(0, store, day, number, Contents(), opened=True)
            [(file.id,)] = connection.execute(SQL["add_file"], (*place, number))
            return file

        return self._state.write(change)

    @staticmethod
    def saving(file_id: int, contents: Contents, tally: Tally | None = None) -> Change:
        values = {"id": file_id} | {name: getattr(contents, name) for name in Contents.__slots__}

        def change(connection: sqlite3.Connection) -> None:
            connection.execute(SQL["save_file"], values)
            if tally is not None:
                connection.execute(SQL["save_tally"], (file_id, tally.tobytes()))

        return change

    def record(self, file: File, contents: Contents, tally: Tally | None = None) -> None:
        self._state.write(self.saving(file.id, contents, tally))
        if not file.contents.count:
            self.by_store[file.store].append(file)
        file.contents = contents
        if tally is not None:
            self._tallies[file.id] = tally

    def substitute(self, file: File, copy: File, tally: Tally) -> None:
        """In memory, makes `file` stand for its copy, and `copy` for the file to destroy."""
        file.id, copy.id = copy.id, file.id
        file.number, copy.number = copy.number, file.number
        file.contents, copy.contents = copy.contents, Contents()
        file.signature = copy.signature
        self._tallies[file.id] = tally
        self.erasures += 1
        if not file.contents.count:
            self.withdraw(file)

    def withdraw(self, file: File) -> None:
        """Hides a file from readers. The caller holds its write pin."""
        self.by_store[file.store].remove(file)
        file.removed = True

    def destroy(self, file: File) -> None:
        """Deletes a file that is in no store, and then its record."""

        def forget(connection: sqlite3.Connection) -> None:
            connection.execute(SQL["forget_file"], (file.id,))
            connection.execute(SQL["forget_tally"], (file.id,))

        if file.contents.count:
            self._state.write(self.saving(file.id, Contents()))
        try:
            self._threads.run(duckfile.forget_wal, self.root / file.path)
            self._threads.run(disk.remove, self.root / file.path)
        except OSError as error:
            raise disk.failure(error) from error
        self._state.write(forget)
        self._tallies.pop(file.id, None)

    def read(self, file: File, work: Callable[[Path], R], depth: Depth | None = None) -> R | None:
        """Runs `work` on a pinned file in a real thread. None if the file has been removed."""
        return self.read_all([file], lambda paths: work(paths[0]), depth)[1]

    def read_all(
        self, files: list[File], work: Callable[[list[Path]], R], depth: Depth | None = None
    ) -> tuple[list[File], R | None]:
        """As `read`, on those of the files that are still there, which it returns too."""
        with self.pins.reading(files):
            if not (files := [file for file in files if not file.removed]):
                return files, None
            unopened = sum(not file.opened for file in files)
            side_by_side(partial(self.confirm, depth=depth), files, min(unopened, _READERS))
            try:
                return files, self._threads.run(work, [self.root / file.path for file in files])
            except FILE_ERRORS as error:
                causes = [self.diagnose(file, error) for file in files]
                damage = (cause for cause in causes if isinstance(cause, FileDamagedError))
                raise next(damage, causes[0]) from error

    def confirm(self, file: File, depth: Depth | None = None) -> None:
        """Refuses a pinned file that is damaged. With no depth, it looks only if there is cause."""
        self.check(file)
        if depth is None and self.was_touched(file):
            depth = Depth.BYTES
        if depth is not None or not file.opened:
            self.inspect(file, depth or Depth.COUNT)
            self.check(file)

    def was_touched(self, file: File) -> bool:
        """Whether something other than the bus has changed a pinned file."""
        try:
            return file.signature not in (None, signature(self.root / file.path))
        except OSError as error:
            raise disk.failure(error) from error

    def inspect(self, file: File, depth: Depth) -> bool:
        """Marks a pinned file if it is damaged, and says whether it is sound."""
        path = self.root / file.path
        try:
            found = signature(path)
            fault = self._threads.run(find_fault, path, file.contents, depth, self.bus_id)
        except FILE_ERRORS as error:
            raise disk.failure(error) from error
        if fault and fault != file.contents.damage:
            self.mark_damaged(file, fault)
        file.signature, file.opened = found, True
        return not fault

    def check(self, file: File) -> None:
        if file.contents.damage:
            raise FileDamagedError(
                f"The file {file.path} is damaged ({file.contents.damage}), and it holds messages "
                f"from seq {file.contents.first_seq} to {file.contents.last_seq}. It is kept; "
                "`bus repair` puts a good copy back, or gives it up."
            )

    def diagnose(self, file: File, error: Exception) -> BusError:
        """Marks a pinned file if it is itself at fault, rather than the disk or the machine."""
        try:
            if not blames_machine(error):
                self.confirm(file, Depth.ROWS)
        except BusError as found:
            return found
        return disk.failure(error)

    def mark_damaged(self, file: File, cause: str) -> None:
        logger.error("The file %s is damaged: %s.", file.path, cause)
        self.record(file, replace(file.contents, damage=cause))

    def close(self) -> None:
        self._threads.close()
