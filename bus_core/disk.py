"""Durable file operations. Each returns only when its effect would survive a power loss."""

import errno
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from bus_core.errors import (
    BusError,
    CannotStartError,
    ConflictError,
    DiskFullError,
    StorageFailedError,
)

ROOT_IN_USE = "is using the store root"
_OURS = re.compile(
    r"state\..+|(serve\.)?lock|journal|stores|reports|snapshots|airflow|run|bus\.toml|lost\+found"
)


def sync(path: Path) -> None:
    """Flushes a file, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync(path.parent)


def open_synced(path: Path) -> int:
    """A descriptor whose writes return only when they are on disk. The file is made if need be."""
    make_folder(path.parent)
    path.touch(0o600)
    sync(path.parent)
    return os.open(path, os.O_WRONLY | os.O_DSYNC)


def make_private(root: Path) -> None:
    """Closes a store root to other users. One that holds other things too is left as it is."""
    found = list(root.iterdir())
    ours = [path for path in found if _OURS.fullmatch(path.name)]
    for path in [*ours, root] if ours == found else ours:
        # It may have just gone, or belong to another user, as a mounted volume can.
        with suppress(FileNotFoundError, PermissionError):
            if path.name != "bus.toml" and (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)


def replace(draft: Path, path: Path) -> None:
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def write(path: Path, content: bytes) -> None:
    make_folder(path.parent)
    draft = path.with_name(f"{path.name}.draft")
    draft.write_bytes(content)
    replace(draft, path)


def remove(path: Path) -> None:
    if path.exists():
        path.unlink()
        sync(path.parent)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum_fault(path: Path, sha256: str) -> str | None:
    try:
        return None if checksum(path) == sha256 else "its checksum is wrong"
    except FileNotFoundError:
        return "it is missing"
    except OSError as error:
        return f"it cannot be read: {error.strerror}"


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(path).free


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Locks a file or a folder without changing it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(f"Another process is using {path}. Wait for it.") from None
        yield
    finally:
        os.close(descriptor)


def lock_root(root: Path, name: str = "lock") -> IO[str]:
    """Claims a store root until the returned file is closed or this process ends."""
    # DuckDB takes one for the start of a URL's query, and the other for a separator.
    if signs := [sign for sign in "?\\" if sign in f"{root}{root.resolve()}"]:
        raise CannotStartError(
            f"Cannot use {root} as the store root: DuckDB cannot write under a path with "
            f"`{signs[0]}` in it. Rename the folder, or choose another."
        )
    try:
        make_folder(root)
        lock = (root / name).open("a+")
    except OSError as error:
        raise CannotStartError(f"Cannot use {root} as the store root: {error.strerror}.") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with lock:
            lock.seek(0)
            raise CannotStartError(
                f"Another server (process {lock.read()}) {ROOT_IN_USE} {root}. "
                "Stop it, connect to it by its URL, or choose another store root."
            ) from None
    lock.truncate(0)
    lock.write(str(os.getpid()))
    lock.flush()
    return lock


def failure(error: Exception) -> BusError:
    """An error of the disk, SQLite or DuckDB, as the caller is told."""
    if any(sign in str(error) for sign in (os.strerror(errno.ENOSPC), "disk is full")):
        return DiskFullError("The server's disk is full. Free some space, then retry.")
    return StorageFailedError(
        f"The server's disk failed ({error}). Retry; see its log if it lasts."
    )
