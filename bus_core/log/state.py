"""The SQLite database that holds the journal, the catalog and all other state."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from bus_core import disk
from bus_core.errors import CannotStartError, NewerFormatError
from bus_core.log.witness import WITNESS_FILE, Testimony, Witness, testimony
from bus_core.statements import migrations, statements
from bus_core.threads import Grouped, Threads

STATE_FILE = "state.sqlite"
OLD_STATES = "state.version-*.sqlite"
"""The state as it was before a migration."""
STORE_FILES, REPORT_FILES = "stores/*/*.duckdb", "reports/*/*.parquet"
RESTORING_FILE = "restoring"
SQL = statements("recovery")
R = TypeVar("R")
Change = Callable[[sqlite3.Connection], object]
"""Part of a transaction. It runs in another thread, so it reads only what it was given."""

# These say nothing of the file's contents.
_MACHINE_CODES = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR),
    *(sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY),
)
_QUICK_TO_REWRITE, _WORTH_REWRITING = 4 << 20, 1 << 20
_PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = OFF;
PRAGMA cache_size = -32768;
PRAGMA journal_size_limit = 67108864;
"""


def open_to_read(path: Path) -> sqlite3.Connection:
    """Closing it leaves the write-ahead log as it is."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def copy_state(source: sqlite3.Connection, path: Path) -> None:
    """Writes what `source` sees to one file that needs no write-ahead log."""
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as copy:
        source.backup(copy)
        copy.executescript("PRAGMA journal_mode = DELETE; VACUUM;")


def format_version(connection: sqlite3.Connection, path: Path) -> int:
    [(version,)] = connection.execute("PRAGMA user_version")
    if version > (known := len(migrations())):
        raise NewerFormatError(
            f"{path} has format version {version}, and this bus-core reads up to "
            f"{known}. Upgrade bus-core; nothing was changed."
        )
    return int(version)


def _content_fault(connection: sqlite3.Connection, witnessed: Testimony | None) -> str | None:
    [(verdict,)] = connection.execute("PRAGMA quick_check(1)")
    if verdict != "ok":
        return f"SQLite says: {verdict.splitlines()[-1]}"
    [(commits, head)] = connection.execute(SQL["progress"])
    if witnessed and commits < witnessed.commits:
        return (
            f"it ends at commit {commits} and seq {head}, but had reached commit "
            f"{witnessed.commits} and seq {witnessed.head}; {STATE_FILE}-wal is damaged or missing"
        )
    return None


def state_fault(root: Path, path: Path | None = None) -> str | None:
    """What is wrong with the state of a store root, or with its copy at `path`."""
    path, witnessed = path or root / STATE_FILE, testimony(root)
    used = any(any(root.glob(pattern)) for pattern in (WITNESS_FILE, STORE_FILES, REPORT_FILES))
    if not path.exists() or not path.stat().st_size:
        return "it is missing or empty, though the store root has been used" if used else None
    try:
        with closing(open_to_read(path)) as connection:
            if not format_version(connection, root / STATE_FILE):
                return "it has no tables, though the store root has been used" if used else None
            fault = _content_fault(connection, witnessed)
    except (sqlite3.Error, ValueError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _MACHINE_CODES:
            raise
        return f"SQLite says: {error}"
    if not fault and witnessed and witnessed.sha256 and witnessed.sha256 != disk.checksum(path):
        return f"it changed while the bus was stopped (if you edited it, delete {WITNESS_FILE})"
    return fault


def _migrate(connection: sqlite3.Connection, root: Path) -> None:
    version, scripts = format_version(connection, root / STATE_FILE), migrations()
    if 0 < version < len(scripts):
        draft = root / OLD_STATES.replace("*", "draft")
        copy_state(connection, draft)
        disk.replace(draft, root / OLD_STATES.replace("*", str(version)))
    for number, script in enumerate(scripts[version:], version + 1):
        connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
        disk.sync(root)


def connect(root: Path) -> sqlite3.Connection:
    """Opens the state, and brings it to this version's format. It refuses a damaged one."""
    path = root / STATE_FILE
    if (root / RESTORING_FILE).exists():
        raise CannotStartError(f"A restore into {root} did not finish. Run `bus restore` again.")
    try:
        if fault := state_fault(root):
            raise CannotStartError(
                f"{path} is damaged: {fault}. Nothing was changed. Restore a backup, or make the "
                "state anew from the files with `bus rebuild`."
            )
        if (witnessed := testimony(root)) and witnessed.sha256:
            Witness(root).close(witnessed._replace(sha256=""))
        with ExitStack() as failing:
            connection = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
            failing.callback(connection.close)
            connection.executescript(_PRAGMAS)
            _migrate(connection, root)
            failing.pop_all()
    except (sqlite3.Error, OSError) as error:
        raise CannotStartError(f"Cannot open {path}: {error}.") from None
    return connection


@dataclass(slots=True)
class _Write:
    change: Change
    result: object = None


class State:
    """One writer behind a queue: all waiting changes share a transaction, and so one fsync."""

    def __init__(self, root: Path) -> None:
        self._path = root / STATE_FILE
        self._writer = connect(root)
        self._witness = Witness(root)
        self._progress: tuple[int, int] = self._writer.execute(SQL["progress"]).fetchall()[0]
        self._witness.note(*self._progress)
        self._reader = sqlite3.connect(self._path, isolation_level=None)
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

    def scrub(self) -> bool:
        """Writes the state anew, since SQLite leaves deleted rows in free pages and in its log.

        False if a reader kept the log from being emptied.
        """
        self.alone(lambda connection: connection.execute("VACUUM").close())
        return self._empty_log()

    def _empty_log(self) -> bool:
        checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
        return not self.alone(lambda connection: connection.execute(checkpoint).fetchall())[0][0]

    def shrink(self) -> None:
        """Gives back the room that the journal took, as far as that is quick."""
        [(used, free)] = self.read(statements("log")["state_size"])
        if used < _QUICK_TO_REWRITE and free > _WORTH_REWRITING:
            self.scrub()
        else:
            self._empty_log()

    def _commit(self, writes: list[_Write]) -> None:
        def transact(connection: sqlite3.Connection) -> None:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for write in writes:
                    write.result = write.change(connection)
                [progress] = connection.execute(SQL["count_commit"])
            self._progress = progress
            self._witness.note(*progress)

        self.alone(transact)

    def close(self) -> None:
        self._writes.settle()
        self._thread.close()
        self._reader.close()
        self._writer.close()
        last = None
        with suppress(OSError):
            # While a log is left, another program has the state open or a write has failed.
            if not self._path.with_name(f"{STATE_FILE}-wal").exists():
                last = Testimony(*self._progress, disk.checksum(self._path))
        with suppress(OSError):
            self._witness.close(last)
