"""The blocking client."""

import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from http.client import HTTPResponse
from itertools import chain
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from bus_core.client import calls, reading
from bus_core.client.endpoint import Endpoint
from bus_core.client.keeper import Keeper
from bus_core.client.producer import Producer
from bus_core.client.protocol import Answer, Call, Producers, Retries, refusal
from bus_core.client.reading import Follower, Page, ReadOptions
from bus_core.client.subscription import Subscription
from bus_core.client.subscription_calls import Address
from bus_core.client.transport import Transport
from bus_core.errors import BusError
from bus_core.message import Message

P = ParamSpec("P")
T = TypeVar("T")


def _method(make: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(make)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client.send(make(*args, **kwargs))

    return method


def _answer(response: HTTPResponse) -> Answer:
    headers = {name.lower(): value for name, value in response.getheaders()}
    return Answer(response.status, headers, response.read())


class Client:
    """Safe across threads and forks. It retries for `retry_for` seconds if the server is away."""

    def __init__(
        self,
        where: str | os.PathLike[str] | None,
        token: str | None,
        timeout: float,
        retry_for: float,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        endpoint = Endpoint.of(where, token, ca)
        self._transport = Transport(endpoint, timeout)
        self._producers = Producers()
        self._keepers: dict[int, Keeper] = {}
        self.url = endpoint.url
        self.retry_for = retry_for

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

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

    def send(self, call: Call[T]) -> T:
        with self._producers.numbering(call):
            return call.parse(self._exchange(call, _answer))

    def _exchange(self, call: Call[Any], read: Callable[[HTTPResponse], T]) -> T:
        retries = Retries(call, self.retry_for)
        while True:
            try:
                with self._transport.exchange(call) as response:
                    if response.status < 300:
                        return read(response)
                    answer = _answer(response)
                raise refusal(answer)
            except BusError as error:
                time.sleep(retries.pause(error, time.monotonic()))

    def download(self, file_id: int, path: Path) -> None:
        """Saves a sealed file, in bounded memory."""
        self.save(Call("GET", f"/v1/files/{file_id}", bool, wait=calls.SLOW), path)

    def save(self, call: Call[Any], path: Path) -> None:
        """Sends a call, and writes its answer to a file."""

        def save(response: HTTPResponse) -> None:
            with path.open("wb") as file:
                while chunk := response.read(1 << 20):
                    file.write(chunk)
            if response.length:
                raise ConnectionError("the download was cut short")

        self._exchange(call, save)

    def producer(self) -> Producer:
        """Batches in the background. Leaving its `with` block raises if anything was not stored."""
        return Producer(self)

    def subscription(self, name: str, consumer: str | None = None) -> Subscription:
        """A multicast consumer needs a name. In `key_shared`, keys stay with a name."""
        return Subscription(self, Address(name, consumer), self._keeper)

    def _keeper(self) -> Keeper:
        pid = os.getpid()
        return self._keepers.get(pid) or self._keepers.setdefault(pid, Keeper(self))

    def pages(
        self, patterns: str | Iterable[str] = "*", **options: Unpack[ReadOptions]
    ) -> Iterator[Page]:
        """As `read`, a page at a time. A page has `arrow()`, `messages()` and a `cursor`."""
        follower = Follower(patterns, **options)

        def fetch() -> Page | None:
            return follower.advance(self.send(follower.call)) if follower.call else None

        page = fetch()
        return chain([page], iter(fetch, None)) if page else iter(())

    def read(
        self, patterns: str | Iterable[str] = "*", **options: Unpack[ReadOptions]
    ) -> Iterator[Message]:
        """Messages in order, each once, also across a restart of the server."""
        return chain.from_iterable(map(Page.messages, self.pages(patterns, **options)))


def connect(
    where: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    timeout: float = 60,
    retry_for: float = 30,
    ca: str | os.PathLike[str] | None = None,
) -> Client:
    """`where` is a URL, or a directory, whose server is then started as needed.

    It defaults to BUS_URL, and `token` to BUS_TOKEN. A call waits `timeout` seconds for an answer,
    and is retried for `retry_for` seconds while the server is away. `ca`, or BUS_CA, is a file
    of certificates to trust in place of the system's.
    """
    return Client(where, token, timeout, retry_for, ca)
