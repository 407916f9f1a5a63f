"""Reads and long-polls: a page of messages, and the cursor for the next."""

import time
import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import pyarrow as pa
from msgspec.structs import replace

from bus_core.log.block import Added, Block
from bus_core.log.cursor import Cursor, Place, parse_start, parse_until
from bus_core.log.filter import Filter
from bus_core.log.journal import Journal
from bus_core.log.locator import Locator
from bus_core.log.reader import Reader
from bus_core.log.retention import Retention
from bus_core.log.waiters import Waiters
from bus_core.log.windows import Scan

_SHARED_PAGES = 16


@dataclass(frozen=True, slots=True)
class Read:
    filter: Filter = field(default_factory=Filter)
    start: str = "earliest"
    until: str | None = None
    limit: int = 1000
    max_bytes: int = 8 << 20
    wait: float = 0


@dataclass(slots=True)
class Page:
    batch: pa.RecordBatch
    cursor: Cursor
    gap: bool
    ended: bool
    """Whether the read has reached its `until`."""
    _encodings: dict[Hashable, bytes] = field(default_factory=dict)

    def encoded(self, form: Hashable, encode: Callable[["Page"], bytes]) -> bytes:
        """Readers that share this page share its encoding."""
        if form not in self._encodings:
            self._encodings[form] = encode(self)
        return self._encodings[form]


class Pages:
    def __init__(
        self,
        journal: Journal,
        reader: Reader,
        locator: Locator,
        retention: Retention,
        waiters: Waiters,
    ) -> None:
        self._journal = journal
        self._reader = reader
        self._locator = locator
        self._retention = retention
        self._waiters = waiters
        self._shared: dict[Hashable, Page] = {}
        """Pages read from the tail since it last changed."""
        journal.on_commit.append(self._wake)

    def _wake(self, _: Block, added: Added) -> None:
        self._shared.clear()
        if self._waiters:
            names = self._journal.topics.names
            self._waiters.wake([names[topic_id] for topic_id in added.topics.tolist()])

    def read(self, read: Read) -> Page:
        deadline = time.monotonic() + read.wait
        now_ns = self._journal.now()[0]
        until = parse_until(read.until, now_ns) if read.until else None
        self._retention.apply()
        cursor = self._begin(parse_start(read.start, now_ns), read.filter)
        while True:
            page = self._page(read, cursor, until)
            remaining = deadline - time.monotonic()
            if len(page.batch) or page.gap or page.ended or remaining <= 0 or self._waiters.closed:
                return page
            cursor = page.cursor
            if cursor.after == self._journal.tail.head:
                del page
                self._waiters.wait(remaining, read.filter.topics)
            self._retention.apply()

    def _begin(self, start: Cursor | Place, wanted: Filter) -> Cursor:
        if isinstance(start, Cursor):
            self._locator.check(start)
            return start
        cursor = self._locator.cursor(0)
        if start.kind == "last":
            cursor = replace(cursor, snapshot=(self._journal.tail.head, start.number))
        else:
            cursor = replace(cursor, ahead=start)
        # These ask for whatever there is, so what went before they began is no gap.
        whatever = start.kind in ("earliest", "last")
        return replace(cursor, losses=self._losses(wanted)[0]) if whatever else cursor

    def _losses(self, wanted: Filter) -> tuple[int, int, int]:
        """A digest of all that the matching topics have lost, and the last seq and time of it."""
        topics = self._journal.topics
        lost = (wanted.topic_mask(topics) & (topics.counters["lost_seq"] > 0)).nonzero()[0]
        if not len(lost):
            return 0, 0, 0
        counters = topics.counters[lost]
        counts = counters["last_topic_seq"] - counters["count"]
        return (
            zlib.crc32(counts.tobytes() + lost.tobytes()),
            int(counters["lost_seq"].max()),
            int(counters["lost_ns"].max()),
        )

    def _page(self, read: Read, cursor: Cursor, until: Place | None) -> Page:
        head, removals = self._journal.tail.head, self._journal.topics.removals
        key = (read.filter, read.limit, read.max_bytes, cursor, until, removals)
        if page := self._shared.get(key):
            return page
        # Time alone can end a read that has an `until`, so its empty page is soon out of date.
        live = not (cursor.ahead or cursor.snapshot or (until and cursor.after == head))
        page = self._fill(read, cursor, until)
        if (
            live
            and head == self._journal.tail.head
            and cursor.after >= self._journal.tail.first_seq - 1
        ):
            if len(self._shared) >= _SHARED_PAGES or page.batch.get_total_buffer_size() > 4 << 20:
                self._shared.clear()
            self._shared[key] = page
        return page

    def _fill(self, read: Read, cursor: Cursor, until: Place | None) -> Page:
        wanted, after, ahead, snapshot = read.filter, cursor.after, cursor.ahead, cursor.snapshot
        head = self._journal.tail.head
        if ahead:
            found = self._locator.after(ahead, wanted)
            after, ahead = (head, ahead) if found is None else (found, None)
        end = self._locator.after(until, wanted) if until else None
        through = head if ahead else self._journal.tail.head
        through = through if end is None else min(through, end)
        seqs, known_after = None, after
        if snapshot:
            known_after = snapshot[0]
            seqs = self._locator.snapshot(wanted, *snapshot)
            if len(seqs) and seqs[-1] > after:
                through = min(through, snapshot[0])
            else:
                seqs, after = None, snapshot[0]
        scan = Scan(wanted, max(through, after), read.limit, seqs=seqs)
        batch, after = self._reader.take(scan, after, read.max_bytes)
        if snapshot and after >= snapshot[0]:
            snapshot = None
        losses, lost_seq, lost_ns = self._losses(wanted)
        # Messages that are gone cannot say which seq a time stood for.
        since_ns = cursor.ahead.number if cursor.ahead and cursor.ahead.kind == "time" else None
        lost_since = since_ns is not None and lost_seq > 0 and lost_ns >= since_ns
        gap = losses != cursor.losses and (lost_seq > known_after or lost_since)
        moved = replace(
            self._locator.cursor(after), losses=losses or None, ahead=ahead, snapshot=snapshot
        )
        return Page(batch, moved, gap, ended=end is not None and after >= end)
