"""A call to the API, and when to repeat it. No I/O."""

import math
import os
import random
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast
from urllib.parse import urlencode

import msgspec

from bus_core import codec, wire
from bus_core.errors import (
    BusError,
    DiskFullError,
    Problem,
    StoreFullError,
    TooLargeError,
    UnreachableError,
)

T = TypeVar("T")
U = TypeVar("U")


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """With names in lower case."""
    body: bytes


@dataclass(slots=True)
class Call(Generic[T]):
    method: str
    path: str
    parse: Callable[[Answer], T]
    query: dict[str, Any] = field(default_factory=dict)
    body: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    wait: float = 0
    """How long the server may take on purpose."""
    numbered: bool = False
    """Whether it needs a producer and a batch number to be safe to repeat."""
    patient: bool = False
    """Whether to repeat it for as long as the server is away."""

    @property
    def target(self) -> str:
        given = {name: value for name, value in self.query.items() if value is not None}
        return f"{self.path}?{urlencode(given, doseq=True)}" if given else self.path

    def then(self, pick: Callable[[T], U]) -> "Call[U]":
        parse = self.parse
        return cast("Call[U]", replace(self, parse=lambda answer: cast(T, pick(parse(answer)))))


class Sender(Protocol):
    def send(self, call: Call[T]) -> T: ...


class AsyncSender(Protocol):
    async def send(self, call: Call[T]) -> T: ...


def refusal(answer: Answer) -> BusError:
    """The error in an answer whose status is not a success."""
    try:
        return BusError.of(msgspec.json.decode(answer.body, type=Problem))
    except msgspec.DecodeError:
        if answer.status in (414, 431):  # From the HTTP server, before the bus has seen it.
            return TooLargeError("The URL is too long. Send long tags in a batch, or name fewer.")
        kind = UnreachableError if answer.status in (429, 502, 503, 504) else BusError
        return kind(f"Something other than a bus answered, with HTTP status {answer.status}.")


def json_call(
    method: str, path: str, kind: type[T], body: object = None, wait: float = 0, **query: Any
) -> Call[T]:
    call = Call(method, path, lambda answer: codec.from_json(answer.body or b"null", kind), query)
    if body is not None:
        call.body, call.headers = codec.to_json(body), {"Content-Type": wire.JSON}
    call.wait = wait
    return call


class Retries:
    """The pauses between the tries of one call."""

    def __init__(self, call: Call[Any], retry_for: float) -> None:
        self._deadline = 0.0
        self._patience = math.inf if call.patient and retry_for else retry_for
        self._pause = 0.02

    def pause(self, error: BusError, now: float) -> float:
        """Raises the error if that was the last try."""
        self._deadline = self._deadline or now + self._patience
        # A full disk or store may last for days, so the caller decides what to do about it.
        lasting = isinstance(error, DiskFullError | StoreFullError)
        if lasting or not error.retryable or now >= self._deadline:
            raise error
        self._pause = min(self._pause * 2, 1)
        return self._pause * random.uniform(0.5, 1)


class Producers:
    """Producer names with rising batch numbers. Each call in flight has a name to itself."""

    def __init__(self) -> None:
        self._idle: dict[int, list[tuple[str, int]]] = {}

    @contextmanager
    def numbering(self, call: Call[Any]) -> Iterator[None]:
        if not call.numbered:
            yield
            return
        idle = self._idle.setdefault(os.getpid(), [])  # A forked child must not use its parent's.
        try:
            name, batch = idle.pop()
        except IndexError:
            name, batch = secrets.token_urlsafe(12), 1
        call.query |= {"producer": name, "batch": batch}
        try:
            yield
        finally:
            idle.append((name, batch + 1))
