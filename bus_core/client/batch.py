"""A received batch, and what becomes of each of its messages when its block ends. No I/O."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Generic, TypeVar

from bus_core.client import subscription_calls
from bus_core.client.protocol import Call
from bus_core.client.reading import to_batch, to_messages
from bus_core.client.subscription_calls import Address, Received
from bus_core.message import Message
from bus_core.subscriptions.bodies import Nack, Settled
from bus_core.units import Duration

R = TypeVar("R")
"""What sending a call gives: its result, or something to await."""


class _Leases(Generic[R]):
    """It refers to no message, so that messages are freed without the garbage collector."""

    def __init__(self, at: Address, send: Callable[[Call[Settled]], R]) -> None:
        self.at = at
        self.send = send
        self.settled: set[str] = set()
        self.stopped_keys: set[str] = set()


class Delivery(Message, Generic[R], gc=False):
    """A message from a subscription. `attempt` counts from 1."""

    receipt: str
    attempt: int
    _leases: _Leases[R]

    def ack(self) -> R:
        """Acks this message now, rather than when the block ends."""
        self._leases.settled.add(self.receipt)
        return self._leases.send(subscription_calls.ack(self._leases.at, [self.receipt]))

    def nack(
        self, reason: str | None = None, *, delay: float | None = None, dead: bool = False
    ) -> R:
        """Gives this message back, to come again after `delay` or the backoff, unless `dead`."""
        self._leases.settled.add(self.receipt)
        if self.key is not None:
            self._leases.stopped_keys.add(self.key)
        request = Nack([self.receipt], reason, None if delay is None else Duration(delay), dead)
        return self._leases.send(subscription_calls.nack(self._leases.at, request))


class Batch(Generic[R]):
    """Only a message that the program was given can be acked; the others are released.

    In `key_shared`, once a message is nacked, iteration skips the rest of its key.
    """

    def __init__(self, at: Address, received: Received, send: Callable[[Call[Settled]], R]) -> None:
        self.gap = received.gap
        """Whether messages were removed before they could be delivered."""
        self._leases = _Leases(at, send)
        self._keyed = received.keyed
        self._messages: list[Delivery[R]] = []
        if received.rows:
            self._messages = to_messages(to_batch(received.body), Delivery, repeat(self._leases))
        self._given = 0
        self._current: Delivery[R] | None = None
        self._skipped: set[str] = set()

    def __len__(self) -> int:
        return len(self._messages)

    def __getitem__(self, index: int) -> Delivery[R]:
        self._given = max(self._given, range(len(self))[index] + 1)
        return self._messages[index]

    def __iter__(self) -> Iterator[Delivery[R]]:
        stopped = self._leases.stopped_keys if self._keyed else ()
        for given, message in enumerate(self._messages, 1):
            self._given, self._current = given, message
            if stopped and message.key in stopped and message.receipt not in self._leases.settled:
                self._skipped.add(message.receipt)
            else:
                yield message
        self._current = None

    def _open(self, rows: slice) -> list[str]:
        receipts, settled = [m.receipt for m in self._messages[rows]], self._leases.settled
        return [receipt for receipt in receipts if receipt not in settled] if settled else receipts

    def extension(self) -> Call[Settled]:
        return subscription_calls.extend(self._leases.at, self._open(slice(None)))

    def conclusion(self, error: BaseException | None) -> Iterator[Call[Settled]]:
        """The calls that settle what is left, in the order that keeps a key's messages in order."""
        done = self._given
        if error:
            # Outside the loop, there is no telling which message was at fault, or safely handled.
            done = self._given - 1 if self._current else 0
        handled, failed = self._open(slice(done)), self._open(slice(done, self._given))
        if self._skipped:
            handled, failed = (
                [r for r in part if r not in self._skipped] for part in (handled, failed)
            )
        unseen = [*self._skipped, *self._open(slice(self._given, None))]
        if not isinstance(error, Exception):  # An interrupt is no fault of the message.
            failed, unseen = [], failed + unseen
        at = self._leases.at
        if handled:
            yield subscription_calls.ack(at, handled)
        if failed:
            reason = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
            yield subscription_calls.nack(at, Nack(failed, reason))
        if unseen:
            yield subscription_calls.nack(at, Nack(unseen, release=True))
