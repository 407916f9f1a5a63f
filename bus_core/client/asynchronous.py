"""The asyncio client. It has the blocking client's methods but for downloads, to be awaited."""

import asyncio
import functools
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

import aiohttp
import yarl

from bus_core.client import calls, reading
from bus_core.client.async_producer import AsyncProducer
from bus_core.client.async_subscription import AsyncSubscription
from bus_core.client.endpoint import Endpoint
from bus_core.client.protocol import Answer, Call, Producers, Retries, refusal
from bus_core.client.reading import Follower, Page, ReadOptions
from bus_core.client.subscription_calls import Address
from bus_core.errors import BusError
from bus_core.message import Message

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    make: Callable[P, Call[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(make)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client.send(make(*args, **kwargs))

    return method


class AsyncClient:
    """For one event loop. It retries for `retry_for` seconds if the server is away."""

    def __init__(
        self,
        where: str | os.PathLike[str] | None,
        token: str | None,
        timeout: float,
        retry_for: float,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        self._endpoint = Endpoint.of(where, token, ca)
        self._timeout = timeout
        self._producers = Producers()
        self._session: aiohttp.ClientSession | None = None
        self.url = self._endpoint.url
        self.retry_for = retry_for

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    publish = _method(calls.publish)
    publish_batch = _method(calls.publish_batch)
    page = _method(reading.page)
    status = _method(calls.status)
    topics = _method(calls.topics)
    files = _method(calls.files)
    rotate = _method(calls.rotate)
    erase = _method(calls.erase)
    prune = _method(calls.prune)
    sql = _method(calls.sql)
    subscriptions = _method(calls.subscriptions)
    reports = _method(calls.reports)
    report = _method(calls.report)
    put_report = _method(calls.put_report)
    delete_report = _method(calls.delete_report)
    declare_rollups = _method(calls.declare_rollups)

    async def send(self, call: Call[T]) -> T:
        retries = Retries(call, self.retry_for)
        with self._producers.numbering(call):
            while True:
                try:
                    if (answer := await self._exchange(call)).status < 300:
                        return call.parse(answer)
                    raise refusal(answer)
                except BusError as error:
                    await asyncio.sleep(retries.pause(error, time.monotonic()))

    def _open_session(self) -> aiohttp.ClientSession:
        # Long-polls would use up a bounded pool.
        path = self._endpoint.socket_path
        connector = aiohttp.UnixConnector(path, limit=0) if path else aiohttp.TCPConnector(limit=0)
        return aiohttp.ClientSession(
            connector=connector,
            headers=self._endpoint.headers,
            skip_auto_headers=("Content-Type", "Accept-Encoding"),
        )

    async def _exchange(self, call: Call[Any], *, revive: bool = True) -> Answer:
        self._session = self._session or self._open_session()
        base = "http://localhost" if self._endpoint.socket_path else self.url
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=self._timeout + call.wait)
        url = yarl.URL(base + call.target, encoded=True)
        try:
            async with self._session.request(
                call.method,
                url,
                data=call.body,
                headers=call.headers,
                timeout=timeout,
                allow_redirects=False,
                ssl=self._endpoint.tls or True,
            ) as response:
                headers = {name.lower(): value for name, value in response.headers.items()}
                return Answer(response.status, headers, await response.read())
        except (aiohttp.ClientError, OSError) as error:
            directory = self._endpoint.directory
            if not (directory and revive and isinstance(error, aiohttp.ClientConnectorError)):
                raise self._endpoint.unreachable(error) from error
        await asyncio.to_thread(directory.ensure_server)
        return await self._exchange(call, revive=False)

    def producer(self) -> AsyncProducer:
        """Batches in a task. Leaving its `async with` block raises if anything was not stored."""
        return AsyncProducer(self)

    def subscription(self, name: str, consumer: str | None = None) -> AsyncSubscription:
        return AsyncSubscription(self, Address(name, consumer))

    async def pages(
        self, patterns: str | Iterable[str] = "*", **options: Unpack[ReadOptions]
    ) -> AsyncIterator[Page]:
        follower = Follower(patterns, **options)
        while follower.call:
            yield follower.advance(await self.send(follower.call))

    async def read(
        self, patterns: str | Iterable[str] = "*", **options: Unpack[ReadOptions]
    ) -> AsyncIterator[Message]:
        async for page in self.pages(patterns, **options):
            for message in page.messages():
                yield message
