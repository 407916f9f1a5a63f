"""All three modes against a simple model, through retention, rotation and restarts."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from bus_core.subscriptions import feed
from tests.harness import FakeClock, LocalBus
from tests.subscriptions.queues import Queue

TIMEOUT, BACKOFF, ATTEMPTS, IN_FLIGHT, KEPT = 30, 4, 3, 6, 14
CONSUMERS = ["p", "q"]
STORE = {"name": "s", "topics": ["*"], "max_messages": KEPT, "when_full": "drop_oldest"}
DRAFT = st.tuples(
    st.sampled_from(["in", "in", "in", "out"]), st.sampled_from([None, "a", "a", "b"])
)


@dataclass
class Owed:
    key: str | None
    attempt: int = 0
    holder: str | None = None
    receipt: str | None = None
    due: float = 0
    dead: bool = False


class Model(RuleBasedStateMachine):
    """For each queue, a dict from seq to what is still owed."""

    def __init__(self, mode):
        super().__init__()
        self.mode, self.folder, self.clock = mode, Path(tempfile.mkdtemp()), FakeClock()
        self.bus = LocalBus(
            self.folder / "bus", self.clock, stores=[STORE | {"drop_unacked": True}]
        )
        self.queue = Queue(
            self.bus,
            topics=["in"],
            mode=mode,
            ack_timeout=TIMEOUT,
            backoff=BACKOFF,
            max_attempts=ATTEMPTS,
            max_in_flight=IN_FLIGHT,
        )
        self.owed = {name: {} for name in (CONSUMERS if mode == "multicast" else [""])}
        self.kept, self.receipts, self.dead, self.missed = [], [], 0, 0
        for consumer in CONSUMERS:
            self.queue.receive(consumer)

    def teardown(self):
        self.bus.close()
        shutil.rmtree(self.folder)

    def everything(self):
        return [(queue, *item) for queue in self.owed.values() for item in list(queue.items())]

    def give_up(self, queue, seq):
        self.dead += 1
        queue[seq].dead = True
        if not (self.mode == "key_shared" and queue[seq].key):
            del queue[seq]

    @rule(drafts=st.lists(DRAFT, min_size=1, max_size=6))
    def publish(self, drafts):
        first = self.bus.batch([{"topic": topic, "key": key} for topic, key in drafts])["first_seq"]
        for seq, (topic, key) in enumerate(drafts, first):
            self.kept.append(seq)
            for queue in self.owed.values() if topic == "in" else ():
                queue[seq] = Owed(key)
        del self.kept[:-KEPT]
        for queue, seq, owed in self.everything():
            if seq < self.kept[0]:
                self.missed += not owed.dead
                del queue[seq]

    def deliverable(self, consumer):
        queue, found, blocked = self.owed.get(consumer, self.owed.get("")), [], set()
        if self.mode == "key_shared":
            blocked = {owed.key for owed in queue.values() if owed.holder}
        for seq, owed in sorted(queue.items()):
            ready = not owed.holder and not owed.dead and owed.due <= self.clock.elapsed
            if ready and (owed.key is None or owed.key not in blocked):
                found.append(seq)
            elif self.mode == "key_shared" and not owed.holder:
                blocked.add(owed.key)
        return queue, found

    @rule(consumer=st.sampled_from(CONSUMERS), limit=st.integers(1, 5))
    def receive(self, consumer, limit):
        queue, allowed = self.deliverable(consumer)
        room = min(limit, IN_FLIGHT - sum(bool(owed.holder) for owed in queue.values()))
        messages = self.queue.receive(consumer, limit=limit)
        seqs = [message["seq"] for message in messages]
        if self.mode == "key_shared":
            # Keys may belong to the other consumer, but each that comes, comes from its start.
            assert len(seqs) <= room
            for key in {queue[seq].key for seq in seqs}:
                got = [seq for seq in seqs if queue[seq].key == key]
                assert got == [seq for seq in allowed if queue[seq].key == key][: len(got)]
        else:
            assert seqs == allowed[:room]
        for message in messages:
            owed = queue[message["seq"]]
            owed.attempt += 1
            assert message["attempt"] == owed.attempt
            owed.holder, owed.receipt = consumer, message["receipt"]
            owed.due = self.clock.elapsed + TIMEOUT
            self.receipts.append(message["receipt"])

    def settle(self, data, action, **body):
        chosen = data.draw(st.lists(st.sampled_from(range(len(self.receipts))[-8:]), unique=True))
        receipts = [self.receipts[index] for index in chosen]
        hit = [
            (queue, seq, owed)
            for queue, seq, owed in self.everything()
            if owed.receipt in receipts and not owed.dead and (owed.holder or action == "ack")
        ]
        answer = self.queue.post(action, receipts=receipts, **body)
        assert answer == {"count": len(hit), "stale": len(receipts) - len(hit)}
        return hit

    @precondition(lambda self: self.receipts)
    @rule(data=st.data())
    def ack(self, data):
        for queue, seq, _ in self.settle(data, "ack"):
            del queue[seq]

    @precondition(lambda self: self.receipts)
    @rule(data=st.data(), release=st.booleans())
    def nack(self, data, release):
        for queue, seq, owed in self.settle(data, "nack", release=release):
            owed.attempt -= release
            owed.holder = owed.receipt = None
            owed.due = self.clock.elapsed + (0 if release else BACKOFF * 2 ** (owed.attempt - 1))
            if not release and owed.attempt >= ATTEMPTS:
                self.give_up(queue, seq)

    @precondition(lambda self: self.receipts)
    @rule(data=st.data())
    def extend(self, data):
        for _, _, owed in self.settle(data, "extend"):
            owed.due = self.clock.elapsed + TIMEOUT

    @rule(seconds=st.sampled_from([5, 17, 31, 61]))
    def time_passes(self, seconds):
        self.bus.tick(seconds)
        keys = set()
        for queue, seq, owed in sorted(self.everything(), key=lambda item: item[1]):
            behind = self.mode == "key_shared" and owed.key and owed.key in keys
            keys.add(owed.key)
            if owed.holder and owed.due <= self.clock.elapsed:
                owed.holder = None
                owed.due += min(BACKOFF * 2 ** (owed.attempt - 1), 300)
                if owed.attempt >= ATTEMPTS and not behind:
                    self.give_up(queue, seq)

    @precondition(lambda self: self.dead)
    @rule()
    def discard(self):
        assert self.queue.post("discard")["count"] == self.dead
        self.dead = 0
        for queue, seq, owed in self.everything():
            if owed.dead:
                del queue[seq]

    @rule(cleanly=st.booleans(), rotate=st.booleans())
    def restart(self, cleanly, rotate):
        if rotate:
            self.bus.rotate()
        self.bus.restart() if cleanly else self.bus.crash()
        for _, _, owed in self.everything():
            if owed.holder:
                owed.due = self.clock.elapsed + TIMEOUT

    @precondition(lambda self: self.mode == "key_shared")
    @rule()
    def nothing_is_stranded(self):
        while True:
            before = len(self.receipts)
            for consumer in CONSUMERS:
                self.receive(consumer, 5)
            if len(self.receipts) == before:
                break
        if sum(bool(owed.holder) for owed in self.owed[""].values()) < IN_FLIGHT:
            assert [self.deliverable(consumer)[1] for consumer in CONSUMERS] == [[], []]

    @invariant()
    def counts_are_exact(self):
        lag = max(sum(not owed.dead for owed in queue.values()) for queue in self.owed.values())
        in_flight = sum(bool(owed.holder) for _, _, owed in self.everything())
        found = self.queue.info("lag", "in_flight", "dead", "missed")
        assert found == (lag, in_flight, self.dead, self.missed)


@pytest.mark.parametrize("mode", ["shared", "key_shared", "multicast"])
def test_a_subscription_behaves_as_its_model(mode, monkeypatch):
    monkeypatch.setattr(feed, "_HELD_FOR_OTHERS", 2)
    steps = settings(max_examples=25, stateful_step_count=40)
    run_state_machine_as_test(lambda: Model(mode), settings=steps)
