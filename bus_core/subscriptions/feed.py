"""One queue's view of the log: it takes messages up, fetches them, and counts what is left."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from gevent.lock import Semaphore

from bus_core.errors import LimitReachedError
from bus_core.log.cursor import Cursor
from bus_core.log.filter import Filter
from bus_core.log.log import Log
from bus_core.log.removal import Rows
from bus_core.log.tally import locate
from bus_core.log.windows import Scan, fitting
from bus_core.patterns import Patterns
from bus_core.schema import Ints, Mask, numbers
from bus_core.subscriptions.bodies import SubscriptionSettings
from bus_core.subscriptions.consumers import Consumer
from bus_core.subscriptions.keys import Owners, hash_keys, stuck_keys
from bus_core.subscriptions.letters import redriven_topic, restore
from bus_core.subscriptions.queue import Queue, Stage
from bus_core.subscriptions.records import saving_missed

MAX_WAITING = 100_000
"""Entries that are not in flight. With this many, a queue takes up no more."""
_HELD_FOR_OTHERS = 10_000
_STEP = 4096
_OUTLINE = ("seq", "size", "key", "receive_ns")


def matching(settings: SubscriptionSettings, *also: str) -> Filter:
    patterns = Patterns((*Patterns.parse(settings.topics), *Patterns.parse(also)))
    return Filter(patterns, tuple(settings.tags.items()))


class Feed:
    def __init__(self, log: Log, queue: Queue, settings: SubscriptionSettings) -> None:
        self._log = log
        self.queue = queue
        self._taking = Semaphore()
        self._counting = Semaphore()
        self.configure(settings)

    def configure(self, settings: SubscriptionSettings) -> None:
        self.filter = matching(settings, redriven_topic(self.queue.id))
        self._keyed = settings.mode == "key_shared"
        self.queue.counted_seq = self.queue.untaken_count = 0
        self._oldest: tuple[object, int] = (None, 0)

    def _keys(self, batch: pa.RecordBatch) -> Ints:
        return hash_keys(batch["key"]) if self._keyed else np.zeros(len(batch), np.int64)

    def _untaken(self, batch: pa.RecordBatch, queue: Queue | None = None) -> Mask:
        seqs, queue = numbers(batch, "seq"), queue or self.queue
        return queue.untaken(seqs, self._keys(batch) if len(queue.parked) else seqs)

    def _take_up(self, batch: pa.RecordBatch, keys: Ints, rows: Mask | slice) -> None:
        seqs, sizes, times = (numbers(batch, name)[rows] for name in ("seq", "size", "receive_ns"))
        self.queue.take_up(seqs, keys[rows], sizes, times)

    def start_at(self, origin: Cursor, wanted: Filter) -> None:
        """For a new queue. The messages of a `last:N` become its first entries."""
        if origin.snapshot:
            seqs = self._log.locator.snapshot(wanted, *origin.snapshot)
            if len(seqs) > MAX_WAITING:
                raise LimitReachedError(
                    f"A subscription's `last:N` may select {MAX_WAITING} messages."
                )
            for window in self._log.reader.scan(
                Scan(wanted, origin.after, columns=_OUTLINE, seqs=seqs), 0
            ):
                self._take_up(window.batch, self._keys(window.batch), slice(None))

    def choose(
        self, consumer: Consumer, owners: Owners, now: float, limit: int, max_bytes: int
    ) -> Ints:
        """The entries to deliver next, after taking up what is needed.

        They are valid until the caller waits.
        """
        queue = self.queue
        with self._taking:
            while True:
                if self._keyed:
                    chosen = owners.choose(consumer, queue, now, limit)
                else:
                    chosen = queue.ready(now).nonzero()[0][:limit]
                sizes = queue.entries["size"][chosen]
                rows, nbytes = limit - len(chosen), max_bytes - int(sizes.sum())
                crowded = (
                    len(queue.entries) - queue.at(Stage.LEASED).sum() - len(chosen) >= MAX_WAITING
                )
                if rows and (nbytes > 0 or not len(chosen)) and not crowded:
                    wanted = (consumer, owners, now, rows, nbytes)
                    # Reading may wait, so after any of it the choice is made again.
                    if self._catch_up(*wanted) or self._advance(*wanted):
                        continue
                return chosen[: max(fitting(sizes, limit, max_bytes), 1)]

    def _catch_up(
        self, consumer: Consumer, owners: Owners, now: float, rows: int, nbytes: int
    ) -> bool:
        """Reads the log again for parked keys that can move. Says whether there were any."""
        queue = self.queue
        if not len(parked := queue.parked):
            return False
        free = ~np.isin(parked["key"], stuck_keys(queue, now))
        if not len(parked := parked[free & owners.open_to(consumer, queue, parked["key"])]):
            return False
        through = queue.position
        scan = Scan(self.filter, through, max(rows, _STEP), _OUTLINE)
        for window in self._log.reader.scan(scan, int(parked["seq"].min()) - 1):
            seqs, keys = numbers(window.batch, "seq"), self._keys(window.batch)
            wanted = queue.untaken(seqs, keys) & locate(parked["key"], keys)[1]
            if wanted.any():
                end = _end(window.batch, wanted, rows, nbytes)
                wanted[end:] = False
                self._take_up(window.batch, keys, wanted)
                through = int(seqs[end - 1])
                break
        queue.catch_up(parked["key"], through)
        return True

    def _advance(
        self, consumer: Consumer, owners: Owners, now: float, rows: int, nbytes: int
    ) -> bool:
        """Moves the position over some more messages. Says whether there were any."""
        queue, head = self.queue, self._log.journal.tail.head
        if queue.position == head:
            return False
        window = next(self._log.reader.scan(Scan(self.filter, head, rows), queue.position), None)
        if window is None:
            queue.position = head
            return True
        batch = window.batch[: max(rows, _STEP if self._keyed else 0)]
        seqs, keys = numbers(batch, "seq"), self._keys(batch)
        if not self._keyed:
            end = _end(batch, np.ones(len(batch), np.bool_), rows, nbytes)
            self._take_up(batch, keys, slice(end))
        else:
            new = ~locate(queue.parked["key"], keys)[1]
            stuck = np.isin(keys, stuck_keys(queue, now))
            mine = new & ~stuck & owners.open_to(consumer, queue, keys)
            end = _end(batch, mine, rows, nbytes)
            new[end:] = False
            roomy = queue.at(Stage.WAITING).sum() < _HELD_FOR_OTHERS
            taken = new & (~stuck if roomy else mine)
            self._take_up(batch, keys, taken)
            if (left := new & ~taken).any():
                queue.park(keys[left], seqs[left])
        queue.position = window.through if end == len(window.batch) else int(seqs[end - 1])
        queue.changed = True
        return True

    def fetch(self, seqs: Ints, max_bytes: int = 2**62) -> tuple[pa.RecordBatch, int]:
        """Those of the messages that still exist, and the seq up to which it looked."""
        through = int(seqs[-1]) if len(seqs) else 0
        return self._log.reader.take(Scan(self.filter, through, len(seqs), seqs=seqs), 0, max_bytes)

    def restored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """What was fetched, as consumers see it."""
        ever_redriven = redriven_topic(self.queue.id) in self._log.journal.topics.ids
        return restore(batch) if ever_redriven else batch

    def _untaken_rows(self, rows: int) -> Iterator[pa.RecordBatch]:
        """As of now: this would never catch up with consumers that go on meanwhile."""
        queue = replace(self.queue)
        scan = Scan(self.filter, self._log.journal.tail.head, columns=_OUTLINE)
        scan = scan if len(queue.parked) else replace(scan, rows=rows)
        for window in self._log.reader.scan(scan, queue.untaken_after):
            if (untaken := self._untaken(window.batch, queue)).any():
                yield window.batch.filter(untaken)

    def upcoming(self, limit: int) -> Ints:
        """The first seqs that are owed and not in flight."""
        found = []
        for batch in self._untaken_rows(limit):
            found.append(numbers(batch, "seq"))
            if sum(map(len, found)) >= limit:
                break
        waiting = self.queue.entries["seq"][self.queue.entries["stage"] <= Stage.LAPSED]
        return np.unique(np.concatenate([waiting, *found]))[:limit]

    def count(self) -> None:
        """Brings the queue's lag up to date, going over only what is new since the last call."""
        queue, journal = self.queue, self._log.journal
        with self._counting:
            wanted, head = self.filter, journal.tail.head
            if not queue.untaken_after and not queue.position and not wanted.tags:
                counts = journal.topics.counters["count"][wanted.topic_mask(journal.topics)]
                queue.counted_seq, queue.untaken_count = head, int(counts.sum())
            scan = Scan(wanted, head, columns=_OUTLINE if self._keyed else _OUTLINE[:2])
            for window in self._log.reader.scan(scan, max(queue.counted_seq, queue.untaken_after)):
                if wanted is not self.filter:
                    break
                queue.untaken_count += int(self._untaken(window.batch).sum())
                queue.counted_seq = window.through
            if wanted is self.filter:
                queue.counted_seq = head
                return
        self.count()

    def oldest_ns(self) -> list[int]:
        """When the first entry and the first untaken message were received, if there are any."""
        queue = self.queue
        times: list[int] = queue.entries["receive_ns"][~queue.at(Stage.DEAD)][:1].tolist()
        known = (queue.position, queue.parked.tobytes(), queue.missed)
        if queue.untaken_count and self._oldest[0] != known:
            for batch in self._untaken_rows(1):
                self._oldest = (known, batch["receive_ns"][0].as_py())
                break
        return [*times, self._oldest[1]] if self._oldest[0] == known else times

    def drop_unmatched(self) -> None:
        """After the filter has changed. Leases run their course."""
        queue = self.queue
        seqs = unmatched = queue.entries["seq"][queue.entries["stage"] <= Stage.LAPSED]
        scan = Scan(self.filter, queue.position, columns=_OUTLINE[:2], seqs=seqs)
        for window in self._log.reader.scan(scan, 0):
            unmatched = np.setdiff1d(unmatched, numbers(window.batch, "seq"))
        indices, found = locate(queue.entries["seq"], unmatched)
        queue.drop(indices[found])

    def lose(self, seqs: Ints, untaken: Mask) -> None:
        """These messages are gone. What was missed is saved along with their removal."""
        self.queue.lose(seqs, untaken)
        self._log.journal.defer(("missed", self.queue.id), saving_missed(self.queue))

    def matches(self, rows: Rows) -> Mask:
        mask = self.filter.topic_mask(self._log.journal.topics)[rows.topic_ids]
        return self.filter.narrow(rows.batch, mask)

    def owed(self, rows: Rows) -> tuple[Mask, Mask]:
        """The rows that are untaken, and those that are entries."""
        held = locate(self.queue.entries["seq"], rows.seqs)[1]
        return self.matches(rows) & self._untaken(rows.batch), held


def _end(batch: pa.RecordBatch, wanted: Mask, rows: int, nbytes: int) -> int:
    """How far into the batch to go, so that the wanted rows just reach either limit."""
    by_bytes = (numbers(batch, "size") * wanted).cumsum(dtype=np.int64).searchsorted(max(nbytes, 1))
    return min(int(min(wanted.cumsum().searchsorted(rows), by_bytes)) + 1, len(batch))
