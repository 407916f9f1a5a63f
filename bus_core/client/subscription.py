"""A subscription, for the blocking client."""

import functools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Concatenate, ParamSpec, TypeVar

from bus_core.client import subscription_calls as calls
from bus_core.client.batch import Batch
from bus_core.client.keeper import Keeper
from bus_core.client.protocol import Call, Sender
from bus_core.client.subscription_calls import Address
from bus_core.subscriptions.bodies import Settled

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    make: Callable[Concatenate[Address, P], Call[T]],
) -> Callable[Concatenate["Subscription", P], T]:
    @functools.wraps(make)
    def method(self: "Subscription", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.client.send(make(self.address, *args, **kwargs))

    return method


class Subscription:
    def __init__(self, client: Sender, address: Address, keeper: Callable[[], Keeper]) -> None:
        self._keeper = keeper
        self.client = client
        self.address = address

    configure = _method(calls.configure)
    info = _method(calls.info)
    delete = _method(calls.delete)
    seek = _method(calls.seek)
    peek = _method(calls.peek)
    redrive = _method(calls.redrive)
    discard = _method(calls.discard)

    @contextmanager
    def receive(
        self, timeout: float | None = None, *, limit: int = 1000
    ) -> Iterator[Batch[Settled]]:
        """Waits for messages, and keeps their leases alive while the block runs.

        The batch is empty if none came within `timeout` seconds. When the block ends, the messages
        that it was given are acked. On an exception, earlier messages are acked, the present one
        is nacked, and the rest are released with no attempt counted.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            received = self.client.send(
                calls.receive(self.address, limit, deadline - time.monotonic())
            )
            if received.rows or received.gap or time.monotonic() >= deadline:
                break
        batch: Batch[Settled] = Batch(self.address, received, self.client.send)
        error, interval = None, received.ack_timeout / 3
        try:
            with self._keeper().keeping(batch, interval) if received.rows else nullcontext():
                yield batch
        except BaseException as raised:
            error = raised
            raise
        finally:
            for call in batch.conclusion(error):
                calls.warn_if_stale(self.client.send(call))
