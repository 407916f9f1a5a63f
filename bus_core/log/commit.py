"""Group commit: all the publishes that are waiting become one block.

Each publish is accepted or refused whole, as if it came alone after those before it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa

from bus_core.errors import BusError, TopicSeqMismatchError
from bus_core.log.block import Block, Header, number
from bus_core.log.ids import NO_ID, Original, RecentIds
from bus_core.log.journal import Journal
from bus_core.log.producers import Outcome, Producers
from bus_core.log.state import Change, State
from bus_core.message import Draft
from bus_core.schema import Ints, distinct, numbers
from bus_core.threads import Grouped
from bus_core.wire.columns import drafts_to_arrow

_GROUP_BYTES = 16 << 20


@dataclass(slots=True, eq=False)
class Publish:
    """Valid drafts, at least one. A lone draft becomes Arrow only together with its whole group."""

    drafts: Draft | pa.RecordBatch
    producer: tuple[str, int] | None = None
    expect_topic_seq: int | None = None
    also: Change | None = None
    """Committed in the same transaction."""
    result: Outcome | BusError | None = None

    @property
    def nbytes(self) -> int:
        if isinstance(self.drafts, Draft):
            return len(self.drafts.payload) + 100
        return int(self.drafts.get_total_buffer_size())

    @property
    def count(self) -> int:
        return 1 if isinstance(self.drafts, Draft) else len(self.drafts)


Gate = Callable[[Ints, pa.RecordBatch], None]
"""Is shown each publish of a group in turn (its rows' stores, and its rows), and may refuse it."""


class _Group:
    """The drafts of several publishes as one batch, and which of them are to be stored."""

    def __init__(self, publishes: list[Publish], journal: Journal) -> None:
        lone = [p.drafts for p in publishes if isinstance(p.drafts, Draft)]
        parts = [drafts_to_arrow(lone)] if lone else []
        parts += [p.drafts for p in publishes if not isinstance(p.drafts, Draft)]
        self.drafts = parts[0] if len(parts) == 1 else pa.concat_batches(parts)
        self.topics = journal.topics
        self.rows: dict[Publish, slice] = {}
        start = 0
        for publish in sorted(publishes, key=lambda p: not isinstance(p.drafts, Draft)):
            self.rows[publish] = slice(start, start := start + publish.count)
        self.names, self.codes = distinct(self.drafts.column("topic"))
        self.keep = np.ones(start, np.bool_)
        self.distinct_ids = self._prepare_topics()
        self.id_hashes: list[bytes] = []
        self._repeats = False
        self.originals: dict[int, Original | int] = {}
        """For each duplicate row: the earlier message, or the earlier row of this group."""
        self._first_with_id: dict[bytes, int] = {}

    @cached_property
    def topic_ids(self) -> Ints:
        return self.distinct_ids[self.codes]

    def _prepare_topics(self) -> Ints:
        try:
            return self.topics.prepare(self.names)
        except BusError:
            for publish, rows in self.rows.items():
                try:
                    self.topics.prepare([self.names[code] for code in np.unique(self.codes[rows])])
                except BusError as error:
                    self.refuse(publish, error)
            return np.array([self.topics.ids.get(name, 0) for name in self.names])

    def refuse(self, publish: Publish, error: BusError) -> None:
        publish.result = error
        self.keep[self.rows[publish]] = False

    def find_ids(self, recent: RecentIds, now_ns: int) -> None:
        if (ids := self.drafts.column("id")).null_count < len(ids):
            self.id_hashes = recent.hashes(self.topic_ids, ids)
            self.originals.update(recent.find(self.id_hashes, now_ns))
            # Usually all are new and all differ, and then no row needs a look of its own.
            self._repeats = bool(self.originals) or len({NO_ID, *self.id_hashes}) <= (
                len(ids) - ids.null_count
            )

    def admit(self, publish: Publish, gate: Gate | None) -> None:
        rows = self.rows[publish]
        new_ids = self._drop_duplicates(rows) if self._repeats else {}
        # A duplicate is the retry of a publish that passed these checks when it first came.
        if (publish.expect_topic_seq is not None or gate) and (keep := self.keep[rows]).any():
            if publish.expect_topic_seq is not None:
                self._check_topic_seq(rows.start, publish.expect_topic_seq)
            if gate:
                stores = self.topics.counters["route"][self.topic_ids[rows][keep]]
                gate(stores, self.drafts[rows] if keep.all() else self.drafts[rows].filter(keep))
        self._first_with_id |= new_ids

    def _drop_duplicates(self, rows: slice) -> dict[bytes, int]:
        """Returns the first row with each new id."""
        new_ids: dict[bytes, int] = {}
        for row, hashed in enumerate(self.id_hashes[rows], rows.start):
            if hashed != NO_ID and row not in self.originals:
                first = self._first_with_id.get(hashed)
                if (first := new_ids.setdefault(hashed, row) if first is None else first) != row:
                    self.originals[row] = first
            self.keep[row] = row not in self.originals
        return new_ids

    def _check_topic_seq(self, row: int, expected: int) -> None:
        topic_id = self.topic_ids[row]
        earlier = np.count_nonzero(self.keep[:row] & (self.topic_ids[:row] == topic_id))
        latest = self.topics.counters["last_topic_seq"][topic_id] + earlier
        if latest != expected:
            raise TopicSeqMismatchError(
                f"The latest topic_seq of {self.topics.names[topic_id]!r} is {latest}, not "
                f"{expected}. Read what is new, then publish again."
            )

    def kept(self) -> tuple[pa.RecordBatch, Ints, Ints]:
        """The drafts to store, their distinct topics' ids, and each one's index among those."""
        if self.keep.all():
            return self.drafts, self.distinct_ids, self.codes
        drafts = self.drafts.filter(self.keep)
        names, codes = distinct(drafts.column("topic"))
        return drafts, self.topics.ids_of(names), codes

    def kept_hashes(self) -> list[bytes]:
        return self.id_hashes and list(compress(self.id_hashes, self.keep.tolist()))

    def outcomes(self, block: Block | None, now_ns: int) -> dict[Publish, Outcome]:
        before: list[int] = [0, *self.keep.cumsum().tolist()] if len(self.rows) > 8 else []
        topic_seqs = numbers(block.batch, "topic_seq") if block else np.empty(0, np.int64)
        first_seq = block.first_seq if block else 0

        def kept_before(row: int) -> int:
            return before[row] if before else int(np.count_nonzero(self.keep[:row]))

        def stored_at(index: int) -> Original:
            return Original(first_seq + index, int(topic_seqs[index]), now_ns)

        outcomes = {}
        for publish, rows in self.rows.items():
            if publish.result is None:
                index = kept_before(rows.start)
                count = kept_before(rows.stop) - index
                first = stored_at(index) if count else self.originals[rows.start]
                if isinstance(first, int):
                    first = stored_at(kept_before(first))
                outcomes[publish] = Outcome(count, rows.stop - rows.start - count, *first)
        return outcomes


class Committer:
    def __init__(self, state: State, journal: Journal, dedup_window_ns: int) -> None:
        self._state = state
        self._journal = journal
        self.producers = Producers(state)
        self.ids = RecentIds(state, journal, dedup_window_ns)
        self.open_gate: Callable[[], Gate | None] = lambda: None
        """Called once for each group, before it is numbered. It may wait."""
        self._queue: Grouped[Publish] = Grouped(self._commit, lambda p: p.nbytes, _GROUP_BYTES)

    def publish(self, publish: Publish) -> Outcome:
        """Returns when the messages are on disk."""
        while publish.result is None:
            self._queue.submit(publish)
        if isinstance(publish.result, BusError):
            raise publish.result
        return publish.result

    def settle(self) -> None:
        """Waits for the publishes that have begun."""
        self._queue.settle()

    def _unanswered(self, publishes: list[Publish]) -> list[Publish]:
        """Answers retries. A producer's second batch in a group waits for the next group."""
        fresh, producers = [], set()
        for publish in publishes:
            if publish.producer:
                if publish.producer[0] in producers:
                    continue
                producers.add(publish.producer[0])
                try:
                    publish.result = self.producers.outcome(*publish.producer)
                except BusError as error:
                    publish.result = error
            if publish.result is None:
                fresh.append(publish)
        return fresh

    def _commit(self, publishes: list[Publish]) -> None:
        if not (publishes := self._unanswered(publishes)):
            return
        group = _Group(publishes, self._journal)
        gate = self.open_gate()
        now_ns, day = self._journal.now()
        group.find_ids(self.ids, now_ns)
        for publish in group.rows:
            if publish.result is None:
                try:
                    group.admit(publish, gate)
                except BusError as error:
                    group.refuse(publish, error)

        drafts, topic_ids, codes = group.kept()
        counters = self._journal.topics.counters
        stores, previous = counters["route"][topic_ids], counters["last_topic_seq"][topic_ids]
        topics = Header.pack_topics(topic_ids, stores, previous)
        header = Header(self._journal.tail.head + 1, now_ns, day.date, day.end_ns, topics)
        commit = number(header, drafts, codes) if len(drafts) else None
        outcomes = group.outcomes(commit.block if commit else None, now_ns)
        also = [publish.also for publish in outcomes if publish.also]
        also += [
            self.producers.remember(*publish.producer, outcome, now_ns)
            for publish, outcome in outcomes.items()
            if publish.producer
        ]
        if commit:
            self._journal.append(commit, also)
            self.ids.remember(commit.block, group.kept_hashes())
        elif also:
            self._state.write(lambda connection: [change(connection) for change in also])
        for publish, outcome in outcomes.items():
            publish.result = outcome
