"""The newest blocks, in memory. No I/O.

The tail holds every seq from `first_seq` to `head`, and all that is older is in files. It always
includes the whole journal, so readers never need SQLite.
"""

from bisect import bisect_right
from operator import attrgetter

from bus_core.log.block import Block, merge

CACHE_BYTES = 64 << 20
"""Archived blocks stay while the tail is smaller than this, for readers just behind the head."""
_TINY_BYTES = 32 << 10
_TINY_RUN = 64
_first_seq = attrgetter("first_seq")


class Tail:
    def __init__(self, head: int) -> None:
        self.head = head
        """The highest durable seq."""
        self.blocks: list[Block] = []
        self.nbytes = 0
        self._tiny = 0

    @property
    def first_seq(self) -> int:
        return self.blocks[0].first_seq if self.blocks else self.head + 1

    def append(self, block: Block) -> None:
        if self.blocks and self.blocks[-1].day != block.day:
            self.cut()
        self._tiny = self._tiny + 1 if block.nbytes < _TINY_BYTES else 0
        self.blocks.append(block)
        self.nbytes += block.nbytes
        self.head = block.last_seq
        if self._tiny == _TINY_RUN:
            run = self.blocks[-_TINY_RUN:]
            self.blocks[-_TINY_RUN:] = [merge(run)]
            self.nbytes += self.blocks[-1].nbytes - sum(tiny.nbytes for tiny in run)
            self._tiny = 0

    def cut(self) -> None:
        """No block will hold messages from both before and after this call."""
        self._tiny = 0

    def index(self, seq: int) -> int:
        """Of the block that holds `seq`, or of the nearest one."""
        return max(bisect_right(self.blocks, seq, key=_first_seq) - 1, 0)

    def after(self, seq: int) -> list[Block]:
        return self.blocks[self.index(seq + 1) :] if seq < self.head else []

    def release(self, archived_seq: int, keep_bytes: int = CACHE_BYTES) -> None:
        """Lets go of the oldest blocks, if they are in files."""
        count = 0
        for block in self.blocks:
            if block.last_seq > archived_seq or self.nbytes <= keep_bytes:
                break
            self.nbytes -= block.nbytes
            count += 1
        del self.blocks[:count]
        self._tiny = min(self._tiny, len(self.blocks))
