"""The files that hold the bodies of the journal's large blocks. This runs in the state's thread.

SQLite would write a body twice, a page at a time. Here it is written once, and is on disk before
the row that names it. A file is written over when all its blocks have left the journal, since that
is twice as fast as growing a new one.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from bus_core import disk
from bus_core.statements import statements

SQL = statements("log")
SPOOL_FOLDER = "journal"
WORTH_SPOOLING = 128 << 10
"""Below this, the second flush costs more than it saves."""
SEGMENT_BYTES = 16 << 20
_SECTOR = 4096  # No write shares one with an earlier body, which a power loss could then tear.


class Extent(NamedTuple):
    segment: int
    start: int
    size: int


def read(root: Path, extent: Extent) -> bytes:
    """What is missing is left out, and so fails the block's checksum."""
    with (
        suppress(FileNotFoundError),
        (root / SPOOL_FOLDER / str(extent.segment)).open("rb") as file,
    ):
        file.seek(extent.start)
        return file.read(extent.size)
    return b""


def fold(root: Path, state: sqlite3.Connection) -> None:
    """Moves the spooled bodies into the state, which then stands alone."""
    with state:
        state.execute("BEGIN IMMEDIATE")
        for last_seq, *extent in state.execute(SQL["spooled"]).fetchall():
            state.execute(SQL["fold_block"], (read(root, Extent(*extent)), last_seq))


class Spool:
    """`trimmed` is a seq up to which no reader of the state, and no restart, can need a block."""

    def __init__(self, root: Path, spooled: list[tuple[int, int, int, int]]) -> None:
        self._root = root
        self._folder = root / SPOOL_FOLDER
        self._last_seqs = {segment: last_seq for last_seq, segment, _, _ in spooled}
        self._descriptor: int | None = None
        self._segment = self._end = 0
        self._before = (0, 0)
        """The open file's end and last seq, before the latest write."""

    def write(self, body: pa.Buffer, last_seq: int, trimmed: int) -> Extent:
        if self._descriptor is None or self._end >= SEGMENT_BYTES:
            self.close()
            self._descriptor = self._open_spare(trimmed)
        self._before = (self._end, self._last_seqs.get(self._segment, 0))
        extent = Extent(self._segment, self._end, body.size)
        self._end += body.size + -body.size % _SECTOR
        self._last_seqs[self._segment] = last_seq
        done = 0
        while done < body.size:
            done += os.pwrite(self._descriptor, body[done:], extent.start + done)
        return extent

    def take_back(self, head: int) -> None:
        """Frees the place of a commit that failed, once no start can find that commit."""
        if self._last_seqs.get(self._segment, 0) > head:
            self._end, self._last_seqs[self._segment] = self._before

    def _open_spare(self, trimmed: int) -> int:
        taken = {segment for segment, last_seq in self._last_seqs.items() if last_seq > trimmed}
        self._segment, self._end = min(set(range(len(taken) + 1)) - taken), 0
        return disk.open_synced(self._folder / str(self._segment))

    def drop_spare(self, trimmed: int) -> None:
        self.close()
        self._last_seqs = {s: last for s, last in self._last_seqs.items() if last > trimmed}
        for path in self._folder.glob("[0-9]*"):
            if path.name.isdecimal() and int(path.name) not in self._last_seqs:
                disk.remove(path)

    def empty(self, state: sqlite3.Connection) -> None:
        """Afterwards no file holds anything, not even of blocks that had left the journal."""
        fold(self._root, state)
        self._last_seqs = {}
        self.drop_spare(0)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
