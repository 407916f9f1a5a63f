"""Compares a DuckDB file with its record. These functions block, and run in real threads."""

import errno
import os
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import duckdb
import msgspec

from bus_core import disk
from bus_core.log import duckfile
from bus_core.statements import statements

SQL = statements("recovery")
FILE_ERRORS = (duckdb.Error, duckfile.BusyError, msgspec.DecodeError, UnicodeError, OSError)
_STRETCH_BYTES = 32 << 20
_MACHINE_SIGNS = (
    "Out of Memory",
    *map(os.strerror, (errno.EACCES, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EMFILE)),
    *map(os.strerror, (errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EPERM, errno.EROFS)),
)
Signature = tuple[int, int, int]
"""A file's size, time of change and inode. All are 0 if it is missing."""


@dataclass(slots=True, frozen=True)
class Contents:
    count: int = 0
    bytes: int = 0
    payload_bytes: int = 0
    first_seq: int = 0
    last_seq: int = 0
    first_ns: int = 0
    last_ns: int = 0
    envelope_bytes: int = 0
    """About what its rows take in memory besides their payloads."""
    sha256: str | None = None
    damage: str | None = None

    @property
    def nbytes(self) -> int:
        return self.payload_bytes + self.envelope_bytes


class Depth(IntEnum):
    COUNT = 0
    """Its format, its number of rows and, if it is sealed, its size."""
    BYTES = 1
    """Also a sealed file's checksum, or an active file's rows."""
    ROWS = 2
    """Also a sealed file's rows."""


def signature(path: Path) -> Signature:
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return 0, 0, 0
    return found.st_size, found.st_mtime_ns, found.st_ino


def blames_machine(error: Exception) -> bool:
    """Whether a sound file could have caused this error."""
    if isinstance(error, OSError):
        return not isinstance(error, FileNotFoundError)
    return isinstance(error, duckfile.BusyError) or any(s in str(error) for s in _MACHINE_SIGNS)


def read_through(path: Path) -> None:
    """In stretches, since DuckDB keeps all that it has read until the file is closed."""
    [(last,)] = duckfile.run(path, SQL["last_row"])
    step = last // (path.stat().st_size // _STRETCH_BYTES + 1) + 1
    for start in range(0, last + 1, step):
        duckfile.run(path, SQL["read_rows"].format(start=start, stop=start + step))


def find_fault(path: Path, held: Contents, depth: Depth, bus_id: str | None = None) -> str | None:
    """What is wrong with the file itself. Trouble with the disk or the machine is raised."""
    try:
        size = path.stat().st_size
        label = duckfile.read_label(path)
        if held.sha256 and size != held.bytes:
            return f"it has {size} bytes in place of {held.bytes}"
        if held.sha256 and depth >= Depth.BYTES and disk.checksum(path) != held.sha256:
            return "its checksum is wrong"
        if bus_id not in (None, label.bus):
            return "it belongs to another bus"
        if depth >= (Depth.ROWS if held.sha256 else Depth.BYTES):
            read_through(path)
        query = SQL["count_rows"].format(first=held.first_seq, last=held.last_seq)
        [(count,)] = duckfile.run(path, query)
    except FILE_ERRORS as error:
        if blames_machine(error):
            raise
        return "DuckDB cannot read it" if path.exists() else "it is missing"
    return None if count == held.count else f"it holds {count} of its {held.count} messages"
