"""Makes a new store root from a backup. No bus starts on it until it is whole."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import tomli_w

from bus_core import disk
from bus_core.errors import ConflictError, FileDamagedError
from bus_core.log.state import RESTORING_FILE, STATE_FILE, format_version
from bus_core.recovery.backup_folder import BackupFolder
from bus_core.recovery.bodies import SETTINGS_FILE, Manifest, Part
from bus_core.recovery.records import begin_epoch

_HARMLESS = {"lock", "serve.lock", "lost+found"}


def _claim(root: Path) -> None:
    """Leaves the root marked as unfinished, and otherwise empty."""
    marker = root / RESTORING_FILE
    found = [each for each in root.iterdir() if each.name not in _HARMLESS and each != marker]
    if found and not marker.exists():
        raise ConflictError(f"{root} is not empty. Restore into a new or empty folder.")
    marker.touch()
    disk.sync(root)
    for name in ("stores", "reports"):
        if (root / name).exists():
            shutil.rmtree(root / name)
    for left in root.glob(f"{STATE_FILE}*"):
        left.unlink()


def _copy(folder: BackupFolder, part: Part, target: Path) -> None:
    source = folder.file(part)
    disk.make_folder(target.parent)
    if source.exists():
        shutil.copyfile(source, target)
    if fault := disk.checksum_fault(target if source.exists() else source, part.sha256):
        raise FileDamagedError(f"The backup's copy of {part.path}, {source}, is damaged: {fault}.")
    disk.sync(target)
    disk.sync(target.parent)


def restore(backup: Path, root: Path) -> Manifest:
    folder, root = BackupFolder(backup), root.expanduser().absolute()
    if root.resolve().is_relative_to(backup.resolve()):
        raise ConflictError(f"{root} is inside the backup. Restore to another place.")
    with disk.locked(backup, shared=True):
        manifest = folder.manifest()
        with disk.lock_root(root):
            _claim(root)
            root.chmod(0o700)
            for part in manifest.parts:
                _copy(folder, part, root / part.path)
            settings = root / SETTINGS_FILE
            own = tomli_w.dumps({"store_root": str(root)}).encode()
            disk.write(settings, own + settings.read_bytes())
            with closing(sqlite3.connect(root / STATE_FILE)) as state, state:
                format_version(state, root / STATE_FILE)
                begin_epoch(state, manifest.last_seq)
            disk.sync(root)  # SQLite commits by removing its rollback journal.
            disk.remove(root / RESTORING_FILE)
    return manifest
