"""Makes one subscription durable. Saves that wait share a transaction, and never overtake.

A dead letter is published in the transaction that settles its message, so it is made exactly once.
"""

import copy
import sqlite3

import numpy as np

from bus_core.clock import SteadyClock
from bus_core.errors import FileDamagedError
from bus_core.log.commit import Publish
from bus_core.log.log import Log
from bus_core.log.state import Change, State
from bus_core.log.tally import locate
from bus_core.log.windows import fitting
from bus_core.schema import Ints, numbers
from bus_core.subscriptions.feed import Feed
from bus_core.subscriptions.letters import MAX_REASON, dead_letters
from bus_core.subscriptions.queue import NO_KEY, Queue, Stage
from bus_core.subscriptions.records import QueueRecord, forgetting_queue
from bus_core.threads import Grouped

_LETTERS_BYTES = 16 << 20
"""The most of payloads in one burial, and as much again of the tags that it adds."""
_ORIGIN_BYTES = 200
_REASON_LOST = "The reason was lost in a restart."


def _settle_dead(queue: Queue, seqs: Ints, *, hold_keys: bool) -> None:
    indices, found = locate(queue.entries["seq"], seqs)
    indices = indices[found]
    holds = (queue.entries["key"][indices] != NO_KEY) & hold_keys
    queue.move(indices[holds], Stage.DEAD)
    queue.drop(indices[~holds])


class Ledger:
    def __init__(self, name: str, state: State, log: Log, clock: SteadyClock) -> None:
        self._name = name
        self._state = state
        self._log = log
        self._clock = clock
        self.feeds: dict[str, Feed] = {}
        """By multicast consumer. Otherwise there is one, under no name."""
        self.hold_keys = True
        self._records: dict[Feed, QueueRecord] = {}
        self._noted: list[Change] = []
        self._saves: Grouped[None] = Grouped(self._save)

    def put(self, feed: Feed, *, saved: bool = False) -> None:
        if old := self.feeds.get(feed.queue.consumer):
            del self._records[old]
        self.feeds[feed.queue.consumer] = feed
        self._records[feed] = QueueRecord(self._name, feed.queue, saved=saved)

    def remove(self, feed: Feed) -> None:
        del self.feeds[feed.queue.consumer], self._records[feed]
        self.note(forgetting_queue(feed.queue))

    def note(self, change: Change) -> None:
        """Has the next save make this change first."""
        self._noted.append(change)

    @property
    def changed(self) -> bool:
        return bool(self._noted) or any(
            record.changed or feed.queue.at(Stage.DYING).any()
            for feed, record in self._records.items()
        )

    def save(self) -> None:
        """Returns when all that has changed so far is on disk."""
        self._saves.submit(None)

    def _save(self, _: list[None]) -> None:
        # Burials go first, since a reason is saved nowhere but in its letter.
        for feed in list(self._records):
            while feed in self._records and feed.queue.at(Stage.DYING).any() and self._bury(feed):
                pass
        noted, self._noted = self._noted, []
        records = [record for record in self._records.values() if record.changed]
        now, now_ns = self._clock.monotonic(), self._clock.now_ns()
        changes = noted + [record.saving(now, now_ns) for record in records]

        def change(connection: sqlite3.Connection) -> None:
            for each in changes:
                each(connection)

        try:
            if changes:
                self._state.write(change)
        except Exception:
            self._noted[:0] = noted
            for record in records:
                record.doubt()
            raise

    def _bury(self, feed: Feed) -> bool:
        queue = feed.queue
        seqs = queue.entries["seq"][queue.at(Stage.DYING)][: _LETTERS_BYTES // _ORIGIN_BYTES]
        lengths = np.array([len(queue.reasons.get(seq, "")) for seq in seqs.tolist()])
        added = np.minimum(lengths, MAX_REASON) + _ORIGIN_BYTES
        seqs = seqs[: fitting(added, len(seqs), _LETTERS_BYTES)]
        try:
            batch, through = feed.fetch(seqs, _LETTERS_BYTES)
        except FileDamagedError:
            return False  # They stay owed, and acks go on.
        indices, found = locate(queue.entries["seq"], numbers(batch, "seq"))
        batch, dying = batch.filter(found), queue.entries[indices[found]]
        lost = np.setdiff1d(seqs[seqs <= through], dying["seq"])
        _settle_dead(queue, lost, hold_keys=False)
        if len(batch) and feed in self._records:
            reasons = [queue.reasons.get(seq, _REASON_LOST) for seq in dying["seq"].tolist()]
            letters = dead_letters(batch, self._name, queue.consumer, dying, reasons)
            # The messages stay owed in memory until their copies are on disk.
            after = copy.deepcopy(queue)
            _settle_dead(after, dying["seq"], hold_keys=self.hold_keys)
            record = QueueRecord(self._name, after, saved=False)
            saving = record.saving(self._clock.monotonic(), self._clock.now_ns())
            self._log.committer.publish(Publish(letters, also=saving))
            _settle_dead(queue, dying["seq"], hold_keys=self.hold_keys)
        return True
