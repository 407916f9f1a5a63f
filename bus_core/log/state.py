"""The SQLite database that holds the journal, the catalog and all other state."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from bus_core import disk
from bus_core.errors import CannotStartError, NewerFormatError
from bus_core.statements import migrations
from bus_core.threads import Grouped, Threads

STATE_FILE = "state.sqlite"
R = TypeVar("R")
Change = Callable[[sqlite3.Connection], object]
"""Part of a transaction. It runs in another thread, so it reads only what it was given."""

_PRAGMAS = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = OFF;
PRAGMA cache_size = -32768;
PRAGMA journal_size_limit = 67108864;
"""


def connect(root: Path) -> sqlite3.Connection:
    """Opens the state, and brings it to this version's format."""
    path = root / STATE_FILE
    connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    try:
        [(version,)] = connection.execute("PRAGMA user_version")
        scripts = migrations()
        if version > len(scripts):
            raise NewerFormatError(
                f"{path} has format version {version}, and this bus-core reads up to "
                f"{len(scripts)}. Upgrade bus-core; nothing was changed."
            )
        connection.executescript(_PRAGMAS)
        for number, script in enumerate(scripts[version:], version + 1):
            connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
            disk.sync(root)
    except sqlite3.Error as error:
        connection.close()
        raise CannotStartError(f"Cannot open {path}: {error}.") from None
    except NewerFormatError:
        connection.close()
        raise
    return connection


@dataclass(slots=True)
class _Write:
    change: Change
    result: object = None


class State:
    """One writer behind a queue: all waiting changes share a transaction, and so one fsync."""

    def __init__(self, root: Path) -> None:
        self._writer = connect(root)
        self._reader = sqlite3.connect(root / STATE_FILE, isolation_level=None)
        self._thread = Threads(1)
        self._writes = Grouped(self._commit)

    def read(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> sqlite3.Cursor:
        """Runs on the server's own thread, so it is for start-up and for look-ups by key."""
        try:
            return self._reader.execute(sql, values)
        except sqlite3.Error as error:
            raise disk.failure(error) from error

    def write(self, change: Callable[[sqlite3.Connection], R]) -> R:
        """Returns when the change is on disk. Changes are made in the order of these calls."""
        write = _Write(change)
        self._writes.submit(write)
        return cast(R, write.result)

    def execute(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> int:
        """Writes one statement, and returns how many rows it changed."""
        return self.write(lambda connection: connection.execute(sql, values).rowcount)

    def alone(self, work: Callable[[sqlite3.Connection], R]) -> R:
        """Runs `work` on the writer's connection, between transactions."""
        try:
            return self._thread.run(work, self._writer)
        except (sqlite3.Error, OSError) as error:
            raise disk.failure(error) from error

    def _commit(self, writes: list[_Write]) -> None:
        def transact(connection: sqlite3.Connection) -> None:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for write in writes:
                    write.result = write.change(connection)

        self.alone(transact)

    def close(self) -> None:
        self._writes.settle()
        self._thread.close()
        self._reader.close()
        self._writer.close()
