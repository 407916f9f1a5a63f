"""Batches messages in a task."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Self

from bus_core.client.drafts import make_draft
from bus_core.client.outbox import Outbox, pack
from bus_core.client.protocol import AsyncSender


class AsyncProducer:
    def __init__(self, client: AsyncSender) -> None:
        self._client = client
        self._outbox = Outbox()
        self._settled = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def send(
        self,
        topic: str,
        payload: object = b"",
        *,
        key: str | None = None,
        id: str | None = None,
        tags: dict[str, str] | None = None,
        event_time: int | str | datetime | None = None,
        content_type: str | None = None,
    ) -> None:
        """Queues a message. It waits only while the queue is full."""
        packed = pack(make_draft(topic, payload, key, id, tags, event_time, content_type))
        if not self._outbox.has_room():
            await self._until(self._outbox.has_room)
        self._outbox.add(packed)
        self._task = self._task or asyncio.create_task(self._deliver())

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._settled.clear()
            await self._settled.wait()

    async def flush(self) -> None:
        """Returns when all that was sent is on disk, or raises NotStoredError."""
        await self._until(self._outbox.flushed())
        self._outbox.raise_failures()

    async def close(self) -> None:
        self._outbox.closed = True
        await self.flush()

    async def _deliver(self) -> None:
        while self._outbox.queue:
            try:
                await self._client.send(self._outbox.next_call())
            except Exception as error:
                self._outbox.settle(error)
            else:
                self._outbox.settle(None)
            self._settled.set()
        self._task = None
