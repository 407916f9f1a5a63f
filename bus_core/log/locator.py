"""Finds the `seq` that a time, a `topic_seq` or `last:N` stands for."""

from bisect import bisect_left
from functools import partial

import numpy as np
from cachetools import LRUCache

from bus_core.errors import ForeignCursorError, InvalidRequestError, LimitReachedError
from bus_core.log import duckfile
from bus_core.log.catalog import Catalog, File
from bus_core.log.cursor import Cursor, Place
from bus_core.log.filter import Filter
from bus_core.log.journal import Journal
from bus_core.log.reader import Reader
from bus_core.log.tally import runs
from bus_core.log.windows import Scan
from bus_core.schema import Ints, numbers

MAX_SNAPSHOT = 2_000_000
_FIRST_STRIDE = 16_384


class Locator:
    def __init__(self, journal: Journal, catalog: Catalog, reader: Reader) -> None:
        self._journal = journal
        self._tail = journal.tail
        self._topics = journal.topics
        self._catalog = catalog
        self._reader = reader
        self._snapshots: LRUCache[tuple[Filter, int, int], Ints] = LRUCache(
            4 * 8 * MAX_SNAPSHOT, lambda seqs: seqs.nbytes + 2000
        )

    def cursor(self, after: int) -> Cursor:
        return Cursor(self._journal.bus_id, self._journal.epochs[-1][0], after)

    def check(self, cursor: Cursor) -> None:
        """Refuses a cursor whose position may mean other messages here than where it was given."""
        ids, starts = zip(*self._journal.epochs, strict=True)
        ends = dict(zip(ids, (*starts[1:], self._tail.head), strict=True))
        reach = max(cursor.after, cursor.snapshot[0] if cursor.snapshot else 0)
        if cursor.bus_id != self._journal.bus_id:
            raise ForeignCursorError("The cursor is from another bus. Start again without it.")
        if reach > ends.get(cursor.epoch, -1):
            raise ForeignCursorError(
                "The cursor is from beyond the point that this bus was restored to. "
                "Start again from a time, or from earliest."
            )

    def after(self, place: Place, wanted: Filter) -> int | None:
        """The seq just before a place, or None while the log has not got there."""
        head = self._tail.head
        match place.kind:
            case "earliest":
                return 0
            case "now":
                return head
            case "seq":
                return max(place.number - 1, 0) if place.number <= head + 1 else None
            case "time":
                return self._before_time(place.number, wanted)
            case "topic_seq":
                return self._before_topic_seq(place.number, wanted)
            case "last":
                seqs = self.snapshot(wanted, head, place.number)
                return int(seqs[0]) - 1 if len(seqs) else head

    def _first(self, file: File, condition: str) -> int | None:
        select = partial(duckfile.select, columns=["seq"], condition=condition, tables={}, limit=1)
        found = self._catalog.read(file, select)
        return found["seq"][0].as_py() if found else None

    def _before_time(self, ns: int, wanted: Filter) -> int | None:
        blocks, best = self._tail.blocks, self._tail.head + 1
        last_ns = self._topics.counters["last_receive_ns"].max(initial=0)
        if ns > last_ns:
            return self._tail.head if ns <= self._journal.now()[0] else None
        index = bisect_left(blocks, ns, key=lambda block: block.batch["receive_ns"][-1].as_py())
        if index < len(blocks):
            times = numbers(blocks[index].batch, "receive_ns")
            best = blocks[index].first_seq + int(times.searchsorted(ns))
            if best > self._tail.first_seq:
                return best - 1
        for file in self._catalog.between(0, best):
            held = file.contents
            if held.last_ns >= ns and held.first_seq < best:
                if held.first_ns >= ns:
                    best = held.first_seq
                elif wanted.topic_mask(self._topics)[self._catalog.tally(file)["topic"]].any():
                    best = min(best, self._first(file, f"receive_ns >= {ns}") or best)
        return best - 1

    def _before_topic_seq(self, topic_seq: int, wanted: Filter) -> int | None:
        if len(wanted.topics) != 1 or not wanted.topics[0].exact:
            raise InvalidRequestError("`topic_seq:N` needs exactly one topic, with no wildcard.")
        head, topic_id = self._tail.head, self._topics.ids.get(wanted.topics[0].text)
        if topic_id is None:
            return head if topic_seq <= 1 else None
        counters = self._topics.counters[topic_id].copy()
        behind = counters["last_topic_seq"] - max(topic_seq, 1) + 1
        if behind <= 0:
            return head if behind == 0 else None
        # Files whose later neighbours hold enough of the topic's messages need not be searched.
        after = 0
        for file in sorted(self._catalog, key=lambda file: -file.contents.last_seq):
            held = self._catalog.tally(file)
            for record in held[held["topic"] == topic_id]:
                behind -= record["count"]
                after = min(after or head, int(record["first_seq"]) - 1) if behind <= 0 else 0
            if behind <= 0:
                break
        topic = Filter(wanted.topics, visible=wanted.visible)
        found = head + 1, 0
        for window in self._reader.scan(
            Scan(topic, head, columns=("seq", "size", "topic_seq")), after
        ):
            index = int(numbers(window.batch, "topic_seq").searchsorted(topic_seq))
            if index < len(window.batch):
                found = window.batch["seq"][index].as_py(), window.batch["topic_seq"][index].as_py()
                break
        seq, first = found
        # If the message asked for is gone, start before a removed seq, so that the gap is reported.
        lost = int(counters["lost_seq"])
        return (lost if first != max(topic_seq, 1) and 0 < lost < seq else seq) - 1

    def snapshot(self, wanted: Filter, head: int, count: int) -> Ints:
        """The seqs of each topic's last `count` matching messages up to `head`, in order."""
        key = (wanted, head, count)
        if (seqs := self._snapshots.get(key)) is None:
            seqs = self._snapshots[key] = np.sort(self._latest(wanted, head, count))
        return seqs

    def _latest(self, wanted: Filter, head: int, count: int) -> Ints:
        """Goes back in growing strides, over ever fewer topics, until each topic has enough."""
        counters = self._topics.counters.copy()
        ids = (wanted.topic_mask(self._topics) & (counters["count"] > 0)).nonzero()[0]
        last_seqs = counters["last_seq"]
        found = [np.empty(0, np.int64)]
        needed = np.zeros(len(counters), np.int64)
        needed[ids] = np.minimum(count, counters["count"][ids])
        if count == 1 and not wanted.tags and wanted.key is None:
            known = ids[(last_seqs[ids] <= head) & (last_seqs[ids] > counters["lost_seq"][ids])]
            found.append(last_seqs[known])
            needed[known] = 0
        through, stride = head, _FIRST_STRIDE
        while len(ids := needed.nonzero()[0]) and through > 0:
            through = min(through, int(last_seqs[ids].max()))
            after = max(through - stride, 0)
            scan = Scan(wanted.only(ids), through, columns=("seq", "size", "topic"))
            seqs = topic_ids = np.empty(0, np.int64)
            for window in self._reader.scan(scan, after):
                seqs = np.concatenate([seqs, numbers(window.batch, "seq")])
                topic_ids = np.concatenate([topic_ids, self._reader.topic_ids(window.batch)])
                seqs, topic_ids = _last_of_each(seqs, topic_ids, needed)
                if len(seqs) + sum(map(len, found)) > MAX_SNAPSHOT:
                    raise LimitReachedError(
                        f"`last:{count}` selects more than {MAX_SNAPSHOT} messages. "
                        "Start from a time instead."
                    )
            found.append(seqs)
            np.subtract.at(needed, topic_ids, 1)
            through, stride = after, stride * 4
        return np.concatenate(found)


def _last_of_each(seqs: Ints, topic_ids: Ints, needed: Ints) -> tuple[Ints, Ints]:
    order, starts = runs(topic_ids)
    stops = np.append(starts[1:], len(order))
    from_end = stops.repeat(stops - starts) - np.arange(len(order))
    kept = order[from_end <= needed[topic_ids[order]]]
    return seqs[kept], topic_ids[kept]
