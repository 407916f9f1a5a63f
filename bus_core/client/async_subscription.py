"""A subscription, for the asyncio client."""

import asyncio
import functools
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from bus_core.client import subscription_calls as calls
from bus_core.client.batch import Batch
from bus_core.client.protocol import AsyncSender, Call
from bus_core.client.subscription_calls import Address
from bus_core.errors import BusError
from bus_core.subscriptions.bodies import Settled

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    make: Callable[Concatenate[Address, P], Call[T]],
) -> Callable[Concatenate["AsyncSubscription", P], Coroutine[Any, Any, T]]:
    @functools.wraps(make)
    async def method(self: "AsyncSubscription", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.client.send(make(self.address, *args, **kwargs))

    return method


class AsyncSubscription:
    def __init__(self, client: AsyncSender, address: Address) -> None:
        self.client = client
        self.address = address

    configure = _method(calls.configure)
    info = _method(calls.info)
    delete = _method(calls.delete)
    seek = _method(calls.seek)
    peek = _method(calls.peek)
    redrive = _method(calls.redrive)
    discard = _method(calls.discard)

    @asynccontextmanager
    async def receive(
        self, timeout: float | None = None, *, limit: int = 1000
    ) -> AsyncIterator[Batch[Awaitable[Settled]]]:
        """As the blocking client's. The leases stay alive while the block lets the loop run."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left, task = deadline - time.monotonic(), id(asyncio.current_task())
            received = await self.client.send(calls.receive(self.address, limit, left, task))
            if received.rows or received.gap or time.monotonic() >= deadline:
                break
        batch: Batch[Awaitable[Settled]] = Batch(self.address, received, self.client.send)

        async def keep_alive() -> None:
            while received.rows:
                await asyncio.sleep(received.ack_timeout / 3)
                with suppress(BusError):
                    await self.client.send(batch.extension())

        keeper, error = asyncio.create_task(keep_alive()), None
        try:
            yield batch
        except BaseException as raised:
            error = raised
            raise
        finally:
            keeper.cancel()
            for call in batch.conclusion(error):
                calls.warn_if_stale(await self.client.send(call))
