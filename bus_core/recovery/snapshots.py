"""A snapshot is the whole bus at one commit, kept in the store root while a backup fetches it.

Sealed files and reports are linked, since they never change. The state and active files are copied.
"""

import secrets
import shutil
import sqlite3
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gevent
import tomli_w
from gevent.lock import Semaphore

from bus_core import codec, disk
from bus_core.clock import SteadyClock
from bus_core.errors import DiskFullError, NotFoundError, OverloadedError
from bus_core.log import spool
from bus_core.log.catalog import Contents, File
from bus_core.log.inspection import FILE_ERRORS, SQL, Depth, find_fault
from bus_core.log.log import Log
from bus_core.log.state import OLD_STATES, STATE_FILE, copy_state, open_to_read
from bus_core.recovery.backup_folder import FORMAT
from bus_core.recovery.bodies import SETTINGS_FILE, Manifest, Part, SnapshotInfo
from bus_core.recovery.records import file_records, journal_blocks
from bus_core.reports.records import report_path
from bus_core.reports.reports import Reports
from bus_core.settings import Settings
from bus_core.threads import Chore, Threads
from bus_core.times import Time
from bus_core.units import format_size

MOST_SNAPSHOTS = 2
IDLE_SECONDS = 3600
_PATIENCE = 60


@dataclass(slots=True)
class _Snapshot:
    folder: Path
    used_at: float


def _settings_text(settings: Settings) -> str:
    """The settings that are not defaults, without those that belong to one store root."""

    def set_ones(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: set_ones(each) for name, each in value.items() if each is not None}
        return [set_ones(each) for each in value] if isinstance(value, list | tuple) else value

    defaults, given = codec.to_builtins(Settings()), codec.to_builtins(settings)
    local = {"store_root", "idle_exit", *(["address"] * settings.address.startswith("unix:"))}
    changed = {name: given[name] for name in given if given[name] != defaults[name]}
    return tomli_w.dumps(set_ones({name: changed[name] for name in changed if name not in local}))


def _link(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except FileExistsError:
        pass  # Two reports may have the same bytes.
    except OSError:  # The store is on another disk, or its disk has no links.
        shutil.copyfile(source, target)


def _copy_with_journal(root: Path, state: sqlite3.Connection, target: Path) -> None:
    copy_state(state, target)
    with closing(sqlite3.connect(target, isolation_level=None)) as copy:
        spool.fold(root, copy)
        if fault := next((f for f in journal_blocks(root, copy) if isinstance(f, str)), None):
            raise OSError(fault)


def _name_by_checksum(draft: Path, path: str) -> Part:
    part = Part(path, disk.checksum(draft))
    draft.replace(draft.with_name(part.sha256))
    return part


class Snapshots:
    def __init__(self, settings: Settings, log: Log, reports: Reports, clock: SteadyClock) -> None:
        self._settings = settings
        self._root = settings.root
        self._log = log
        self._catalog = log.catalog
        self._reports = reports
        self._clock = clock
        self._folder = self._root / "snapshots"
        self._kept: dict[str, _Snapshot] = {}
        self._lock = Semaphore()
        self._thread = Threads(2)
        shutil.rmtree(self._folder, ignore_errors=True)
        log.eraser.on_scrub.append(self._drop_all_copies)
        self._chore = Chore("snapshots", self.drop_idle, 60)

    def take(self, have: set[str]) -> SnapshotInfo:
        with self._lock:
            while len(self._kept) >= MOST_SNAPSHOTS:
                self.drop(min(self._kept, key=lambda each: self._kept[each].used_at))
            self._check_room()
            name = secrets.token_hex(8)
            snapshot = self._kept[name] = _Snapshot(self._folder / name, self._clock.monotonic())
            try:
                snapshot.folder.mkdir(mode=0o700, parents=True)
                return SnapshotInfo(name, self._fill(snapshot.folder, have))
            except Exception as error:
                self.drop(name)
                if isinstance(error, (*FILE_ERRORS, sqlite3.Error)):
                    raise disk.failure(error) from error
                raise

    def _check_room(self) -> None:
        """A backup must not be what stops publishing."""
        needed = sum(file.contents.bytes for file in self._catalog if not file.contents.sha256)
        needed += 2 * sum(path.stat().st_size for path in self._root.glob(f"{STATE_FILE}*"))
        needed += self._log.journal.tail.nbytes
        if self._log.free_disk() - needed < self._settings.min_free_disk:
            raise DiskFullError(
                f"A backup needs {format_size(needed)} above min_free_disk on the server, to copy "
                "the state and the active files. `bus rotate` seals those, and then needs less."
            )

    def _fill(self, folder: Path, have: set[str]) -> Manifest:
        for key in list(self._reports.made):
            self._reports.examine(*key)
        with ExitStack() as held:
            with (
                self._log.journal.being_copied(),
                closing(open_to_read(self._root / STATE_FILE)) as state,
            ):
                with self._reports.lock:
                    pins = self._hold_still(state, held)
                    files = [(file, file.path, file.contents) for file in pins]
                    parts = self._link_reports(folder, have)
                [(_, head)], now_ns = state.execute(SQL["progress"]), self._clock.now_ns()
                self._thread.run(_copy_with_journal, self._root, state, folder / STATE_FILE)
            # The archiver waits for the active files, so they go first.
            for file, _, contents in sorted(files, key=lambda each: bool(each[2].sha256)):
                with pins[file]:
                    if contents.sha256 not in have:
                        self._catalog.check(file)
                        self._stage(file, contents, folder / (contents.sha256 or str(id(file))))
        for file, path, contents in files:
            if contents.sha256:
                parts.append(Part(path, contents.sha256))
            else:
                parts.append(self._check_copy(file, contents, folder / str(id(file)), path))
        (folder / SETTINGS_FILE).write_text(_settings_text(self._settings), encoding="utf-8")
        for name in (SETTINGS_FILE, STATE_FILE):
            parts.append(self._thread.run(_name_by_checksum, folder / name, name))
        return Manifest(FORMAT, self._catalog.bus_id, head, Time(now_ns), parts)

    def _hold_still(self, state: sqlite3.Connection, held: ExitStack) -> dict[File, ExitStack]:
        """Begins a transaction in which the catalog lists just what is pinned, and as it is."""
        pins: dict[File, ExitStack] = {}
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            self._log.journal.save()
            for file in self._catalog:
                if file not in pins:
                    pins[file] = held.enter_context(ExitStack())
                    pins[file].enter_context(self._catalog.pins.reading([file]))
            state.execute("BEGIN")
            listed = {r.id: r.contents for r in file_records(state) if r.contents.count}
            if listed == {file.id: file.contents for file in pins if not file.removed}:
                return {file: pin for file, pin in pins.items() if not file.removed}
            state.execute("ROLLBACK")
            gevent.sleep(0.01)
        raise OverloadedError("Files change too fast to take a snapshot. Retry shortly.")

    def _link_reports(self, folder: Path, have: set[str]) -> list[Part]:
        parts = []
        for key, made in self._reports.made.items():
            source, path = self._reports.path(*key), report_path(*key)
            if made.sha256 and made.sha256 in have:
                parts.append(Part(path, made.sha256))
            elif made.sha256 or source.exists():
                self._reports.check(*key)
                sha256 = made.sha256 or self._thread.run(disk.checksum, source)
                self._thread.run(_link, source, folder / sha256)
                parts.append(Part(path, sha256))
        return parts

    def _stage(self, file: File, contents: Contents, target: Path) -> None:
        try:
            copy = _link if contents.sha256 else shutil.copyfile
            self._thread.run(copy, self._root / file.path, target)
        except OSError as error:
            raise self._catalog.diagnose(file, error) from error

    def _check_copy(self, file: File, contents: Contents, copy: Path, path: str) -> Part:
        """An active file has no checksum yet, so only reading it shows that it is whole."""
        if fault := self._thread.run(find_fault, copy, contents, Depth.ROWS):
            self._catalog.read(file, Path.stat, Depth.ROWS)
            raise disk.failure(OSError(f"the copy of {path} is damaged: {fault}"))
        return self._thread.run(_name_by_checksum, copy, path)

    def part(self, name: str, sha256: str) -> Path:
        if not (snapshot := self._kept.get(name)) or not (snapshot.folder / sha256).exists():
            raise NotFoundError(
                "There is no such snapshot or part. An erasure, a restart or a newer snapshot "
                "may have ended it; take another."
            )
        snapshot.used_at = self._clock.monotonic()
        return snapshot.folder / sha256

    def drop(self, name: str) -> None:
        if snapshot := self._kept.pop(name, None):
            self._thread.run(shutil.rmtree, snapshot.folder, ignore_errors=True)

    def drop_idle(self) -> None:
        with self._lock:
            for name, snapshot in list(self._kept.items()):
                if self._clock.monotonic() - snapshot.used_at > IDLE_SECONDS:
                    self.drop(name)

    def _drop_all_copies(self) -> None:
        """They may hold what has just been erased."""
        with self._lock:
            for name in list(self._kept):
                self.drop(name)
        for old in self._root.glob(OLD_STATES):
            self._thread.run(disk.remove, old)

    def close(self) -> None:
        self._chore.stop()
        self._thread.close()
        shutil.rmtree(self._folder, ignore_errors=True)
