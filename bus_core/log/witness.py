"""A small file beside the state that says how far the state had got.

SQLite takes a damaged or missing write-ahead log for a shorter one, and has no checksums on its
pages. The witness is written after each commit and before its answer, so it is never ahead of a
sound state. It is not flushed each time, so after a power loss it may be behind.
"""

import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bus_core import disk

WITNESS_FILE = "state.witness"
_RECORD = struct.Struct("<qq32s")


class Testimony(NamedTuple):
    commits: int
    head: int
    sha256: str = ""
    """Of the state, while it is closed."""

    def packed(self) -> bytes:
        record = _RECORD.pack(self.commits, self.head, bytes.fromhex(self.sha256))
        return record + zlib.crc32(record).to_bytes(4, "little")


def testimony(root: Path) -> Testimony | None:
    """None if the witness is missing or torn, which a power loss can cause."""
    with suppress(FileNotFoundError, struct.error):
        content = (root / WITNESS_FILE).read_bytes()
        commits, head, digest = _RECORD.unpack_from(content)
        found = Testimony(commits, head, digest.hex() if any(digest) else "")
        if content.startswith(found.packed()):
            return found
    return None


class Witness:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._descriptor = os.open(root / WITNESS_FILE, os.O_WRONLY | os.O_CREAT, 0o600)

    def note(self, commits: int, head: int) -> None:
        with suppress(OSError):  # The commit stands, and a witness may be behind.
            os.pwrite(self._descriptor, Testimony(commits, head).packed(), 0)

    def close(self, last: Testimony | None = None) -> None:
        """`last` is on disk when this returns."""
        try:
            if last:
                os.pwrite(self._descriptor, last.packed(), 0)
                disk.sync(self._root / WITNESS_FILE)
        finally:
            os.close(self._descriptor)
