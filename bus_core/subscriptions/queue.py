"""Which messages one queue still owes, and their leases. No I/O; the time is an argument.

Every matching message is exactly one of these:
- untaken: after `position`, or at or after the mark of its parked key;
- an entry: taken up, and not yet settled;
- settled: acked, dead, or skipped.
So the state grows with what is in flight, not with the backlog.
"""

import random
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bus_core.log.tally import locate, runs
from bus_core.schema import Ints, Mask
from bus_core.subscriptions.bodies import SubscriptionSettings

# `token` names the delivery. `due` is when a lease ends, or when a waiting entry may go out.
ENTRY = np.dtype(
    [(name, "<i8") for name in ("seq", "token", "key", "consumer", "receive_ns")]
    + [("due", "<f8"), ("size", "<i4"), ("attempt", "<i4"), ("stage", "i1")]
)
PARKED = np.dtype([("key", "<i8"), ("seq", "<i8")])
Records = NDArray[np.void]
NO_KEY = 0
TIMED_OUT = "The lease ran out before an ack."
_random = random.SystemRandom()


class Stage(IntEnum):
    WAITING = 0
    LAPSED = 1
    """Waiting after its lease ran out. Until it goes out again, a late ack still counts."""
    LEASED = 2
    DYING = 3
    """To be copied to the dead letters."""
    DEAD = 4
    """Copied, and holding its key."""


def new_token() -> int:
    """Random, so that a receipt from before a restart or a restore matches no later lease."""
    return _random.getrandbits(63)


def follows(keys: Ints, marked: Mask) -> Mask:
    """The rows that have an earlier marked row with the same key."""
    order, starts = runs(keys)
    before = marked[order].cumsum() - marked[order]
    found = np.empty(len(keys), np.bool_)
    found[order] = before > before[starts].repeat(np.diff(starts, append=len(keys)))
    found[keys == NO_KEY] = False
    return found


@dataclass(eq=False)
class Queue:
    id: int
    consumer: str
    """In multicast, whose it is."""
    position: int
    entries: Records = field(default_factory=lambda: np.empty(0, ENTRY))
    """In seq order."""
    parked: Records = field(default_factory=lambda: np.empty(0, PARKED))
    """In key order."""
    missed: int = 0
    told: int = 0
    seen_ns: int = 0
    reasons: dict[int, str] = field(default_factory=dict)
    """By seq, for the dying."""
    counted_seq: int = 0
    untaken_count: int = 0
    """How many untaken messages there are up to `counted_seq`."""
    changed_tokens: set[int] = field(default_factory=set)
    changed: bool = False

    @property
    def untaken_after(self) -> int:
        return int(self.parked["seq"].min(initial=self.position + 1)) - 1

    @property
    def owed_after(self) -> int:
        first = self.entries["seq"][:1].min(initial=self.position + 1)
        return min(self.untaken_after, int(first) - 1)

    @property
    def lag(self) -> int:
        """As far as it has been counted."""
        return self.untaken_count + int((~self.at(Stage.DEAD)).sum())

    def untaken(self, seqs: Ints, keys: Ints) -> Mask:
        mask = seqs > self.position
        if len(self.parked):
            indices, parked = locate(self.parked["key"], keys)
            mask |= parked & (seqs >= self.parked["seq"][indices])
        return mask

    def _touch(self, indices: Ints | Mask) -> None:
        tokens = self.entries["token"][indices]
        if len(tokens):
            self.changed = True
            one = (tokens == tokens[0]).all()
            self.changed_tokens.update((tokens[:1] if one else tokens).tolist())

    def take_up(self, seqs: Ints, keys: Ints, sizes: Ints, receive_ns: Ints) -> None:
        """Makes entries of untaken messages. The caller moves the position or marks past them."""
        new = np.zeros(len(seqs), ENTRY)
        new["seq"], new["key"], new["size"], new["receive_ns"] = seqs, keys, sizes, receive_ns
        new["token"] = new_token()
        self.untaken_count -= int(seqs.searchsorted(self.counted_seq, "right"))
        count = len(self.entries)
        self.entries = np.concatenate([self.entries, new]) if count else new
        self._touch(np.arange(count, len(self.entries))[:1])
        if count and len(seqs) and seqs[0] < self.entries["seq"][count - 1]:
            self.entries = self.entries[self.entries["seq"].argsort(kind="stable")]

    def park(self, keys: Ints, seqs: Ints) -> None:
        """Leaves each of these keys in the log, from its first seq here on."""
        distinct, first = np.unique(keys, return_index=True)
        new = np.empty(len(distinct), PARKED)
        new["key"], new["seq"] = distinct, seqs[first]
        parked = np.concatenate([self.parked, new])
        self.parked = parked[parked["key"].argsort(kind="stable")]

    def catch_up(self, keys: Ints, through: int) -> None:
        """These parked keys have been taken up as far as `through`."""
        parked, chosen = self.parked.copy(), np.isin(self.parked["key"], keys)
        parked["seq"][chosen] = np.maximum(parked["seq"][chosen], through + 1)
        self.parked, self.changed = parked[parked["seq"] <= self.position], True

    def ready(self, now: float) -> Mask:
        ready: Mask = (self.entries["stage"] <= Stage.LAPSED.value) & (self.entries["due"] <= now)
        return ready

    def at(self, stage: Stage) -> Mask:
        found: Mask = self.entries["stage"] == stage.value
        return found

    def lease(self, indices: Ints, consumer: int, until: float) -> Records:
        self._touch(indices)
        entries = self.entries
        entries["token"][indices], entries["consumer"][indices] = new_token(), consumer
        entries["stage"][indices], entries["due"][indices] = Stage.LEASED.value, until
        entries["attempt"][indices] += 1
        self._touch(indices[:1])
        return entries.take(indices)

    def match(self, tokens: Ints, seqs: Ints) -> tuple[Ints, Mask]:
        """For each receipt: the entry whose latest delivery it is for, and whether there is one."""
        indices, found = locate(self.entries["seq"], seqs)
        found[found] = self.entries["token"][indices[found]] == tokens[found]
        return indices, found

    def find(self, tokens: Ints, seqs: Ints, *, lapsed_too: bool = False) -> Ints:
        """The entries that these receipts can settle, each once."""
        indices, found = self.match(tokens, seqs)
        hit = np.zeros(len(self.entries), np.bool_)
        hit[indices[found]] = True
        held = (
            self.at(Stage.LEASED) | self.at(Stage.LAPSED) if lapsed_too else self.at(Stage.LEASED)
        )
        return (hit & held).nonzero()[0]

    def drop(self, indices: Ints) -> None:
        self._touch(indices)
        if self.reasons:
            for seq in self.entries["seq"][indices].tolist():
                self.reasons.pop(seq, None)
        whole = len(indices) == len(self.entries)
        self.entries = self.entries[:0].copy() if whole else np.delete(self.entries, indices)

    def move(self, indices: Ints, stage: Stage, due: float | NDArray[np.float64] = 0) -> None:
        self._touch(indices)
        self.entries["stage"][indices] = stage
        self.entries["due"][indices] = due

    def release(self, indices: Ints, due: float) -> None:
        """As if these had not been delivered."""
        self.move(indices, Stage.WAITING, due)
        self.entries["attempt"][indices] -= 1

    def condemn(self, indices: Ints, reason: str) -> None:
        self.move(indices, Stage.DYING)
        self.reasons.update(dict.fromkeys(self.entries["seq"][indices].tolist(), reason))

    def _backoff(self, indices: Ints, settings: SubscriptionSettings) -> NDArray[np.float64]:
        doublings = np.minimum(self.entries["attempt"][indices] - 1, 60)
        delays: NDArray[np.float64] = settings.backoff * 2.0**doublings
        return np.minimum(delays, float(settings.max_backoff))

    def _spent(self, indices: Ints, settings: SubscriptionSettings) -> Ints:
        return indices[self.entries["attempt"][indices] >= settings.max_attempts]

    def nack(
        self,
        indices: Ints,
        settings: SubscriptionSettings,
        now: float,
        delay: float | None,
        reason: str,
    ) -> None:
        self.move(
            indices,
            Stage.WAITING,
            now + (self._backoff(indices, settings) if delay is None else delay),
        )
        self.condemn(self._spent(indices, settings), reason)

    def expire(self, settings: SubscriptionSettings, now: float) -> None:
        """Ends the leases that have run out."""
        indices = (self.at(Stage.LEASED) & (self.entries["due"] <= now)).nonzero()[0]
        if len(indices):
            self.move(
                indices,
                Stage.LAPSED,
                self.entries["due"][indices] + self._backoff(indices, settings),
            )
            # A consumer that dies on a key's first message never got to the ones behind it.
            behind = follows(self.entries["key"], np.ones(len(self.entries), np.bool_))
            self.condemn(self._spent(indices[~behind[indices]], settings), TIMED_OUT)

    def next_due(self, now: float) -> float:
        """When time alone will next change something."""
        due = self.entries["due"]
        return float(due[(due > now) | self.at(Stage.LEASED)].min(initial=np.inf))

    def lose(self, seqs: Ints, untaken: Mask) -> None:
        """These messages have been removed from the log."""
        indices, found = locate(self.entries["seq"], seqs)
        self.missed += int(untaken.sum() + (~self.at(Stage.DEAD)[indices[found]]).sum())
        self.untaken_count -= int((untaken & (seqs <= self.counted_seq)).sum())
        self.drop(indices[found])
