"""Copies a running bus into a backup folder, through its API."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bus_core import disk
from bus_core.client.blocking import Client
from bus_core.errors import BusError, ConflictError, FileDamagedError, NotFoundError
from bus_core.recovery import calls
from bus_core.recovery.backup_folder import OWN_NAMES, BackupFolder
from bus_core.recovery.bodies import Manifest, Part

_TRIES = 5


class BackedUp(NamedTuple):
    manifest: Manifest
    copied: int
    copied_bytes: int


class _Run:
    def __init__(self, bus: Client, folder: BackupFolder) -> None:
        self._bus = bus
        self._folder = folder
        # Each is read, or a file that has rotted here would spoil every later backup.
        self._have = {f for f in folder.files.iterdir() if not disk.checksum_fault(f, f.stem)}
        self._sizes: list[int] = []

    def _fetch(self, snapshot: str, part: Part) -> None:
        target, draft = self._folder.file(part), self._folder.files / "draft"
        self._bus.save(calls.snapshot_part(snapshot, part.sha256), draft)
        if fault := disk.checksum_fault(draft, part.sha256):
            draft.unlink()
            self._bus.send(calls.verify(part.path))
            raise FileDamagedError(f"{part.path} arrived damaged: {fault}. See `bus repair`.")
        disk.replace(draft, target)
        self._have.add(target)
        self._sizes.append(target.stat().st_size)

    def attempt(self) -> BackedUp:
        snapshot = self._bus.send(calls.take_snapshot([file.stem for file in self._have]))
        try:
            for part in snapshot.manifest.parts:
                if self._folder.file(part) not in self._have:
                    self._fetch(snapshot.id, part)
        finally:
            with suppress(BusError):  # The server drops it by itself in the end.
                self._bus.send(calls.drop_snapshot(snapshot.id))
        disk.sync(self._folder.files)  # An earlier run may have stopped just before this.
        self._folder.commit(snapshot.manifest)
        return BackedUp(snapshot.manifest, len(self._sizes), sum(self._sizes))


def back_up(bus: Client, path: Path) -> BackedUp:
    folder, bus_id = BackupFolder(path), bus.status().bus_id
    disk.make_folder(path)
    with disk.locked(path):
        if folder.exists():
            if folder.manifest().bus_id != bus_id:
                raise ConflictError(f"{path} holds a backup of another bus. Choose another folder.")
        elif not _is_unused(folder):
            raise ConflictError(f"{path} holds other files. Choose a new or empty folder.")
        disk.make_folder(folder.files)
        folder.files.chmod(0o700)
        run = _Run(bus, folder)
        for _ in range(_TRIES - 1):
            with suppress(NotFoundError):  # An erasure or a restart has ended the snapshot.
                return run.attempt()
        return run.attempt()


def _is_unused(folder: BackupFolder) -> bool:
    """Empty, but for what an interrupted first backup leaves."""
    left = folder.files.iterdir() if folder.files.exists() else ()
    return {each.name for each in folder.path.iterdir()} <= OWN_NAMES and all(
        each.name == "draft" or len(each.stem) == 64 for each in left
    )
