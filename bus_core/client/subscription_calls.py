"""A subscription's API as calls that any client can send. No I/O."""

import os
import socket
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from bus_core import wire
from bus_core.client.calls import SLOW, listed
from bus_core.client.protocol import Answer, Call, json_call
from bus_core.client.reading import LONG_POLL, logger, place, to_batch, to_messages
from bus_core.message import Message
from bus_core.subscriptions.bodies import (
    UNNAMED,
    Counted,
    DeadLetters,
    Nack,
    Receipts,
    Seek,
    Settled,
    SubscriptionInfo,
)

T = TypeVar("T")


class Received(NamedTuple):
    body: bytes
    rows: int
    gap: bool
    keyed: bool
    ack_timeout: float


@dataclass(frozen=True)
class Address:
    """A subscription, as one consumer."""

    name: str
    consumer: str | None

    def path(self, action: str = "") -> str:
        return f"/v1/subscriptions/{quote(self.name, safe='')}{action and '/'}{action}"

    def post(self, action: str, kind: type[T], body: object, wait: float = 0) -> Call[T]:
        return json_call("POST", self.path(action), kind, body, wait)


def configure(
    at: Address, /, topics: str | Iterable[str] | None = None, **settings: Any
) -> Call[SubscriptionInfo]:
    """Creates the subscription, or changes the given settings. `start` is the API's `from`."""
    if topics is not None:
        settings["topics"] = listed(topics)
    if "start" in settings:
        settings["from"] = place(settings.pop("start"))
    return json_call("PUT", at.path(), SubscriptionInfo, settings)


def info(at: Address) -> Call[SubscriptionInfo]:
    return json_call("GET", at.path(), SubscriptionInfo)


def delete(at: Address) -> Call[SubscriptionInfo]:
    return json_call("DELETE", at.path(), SubscriptionInfo)


def seek(at: Address, start: str | datetime) -> Call[SubscriptionInfo]:
    """Moves the position. `now` skips all there is, and `last:1` all but each topic's newest."""
    return at.post("seek", SubscriptionInfo, Seek(str(place(start)), at.consumer))


def peek(at: Address, limit: int = 100) -> Call[list[Message]]:
    """What is next, with no lease."""
    return Call(
        "GET",
        at.path("peek"),
        lambda answer: to_messages(to_batch(answer.body), Message),
        {"limit": limit, "consumer": at.consumer},
        headers={"Accept": wire.ARROW},
    )


def _dead_letters(at: Address, action: str, seqs: Iterable[int] | None) -> Call[int]:
    body = DeadLetters(None if seqs is None else list(seqs))
    return at.post(action, Counted, body, SLOW).then(attrgetter("count"))


def redrive(at: Address, seqs: Iterable[int] | None = None) -> Call[int]:
    """Returns the dead letters with these seqs, or all, to this subscription."""
    return _dead_letters(at, "redrive", seqs)


def discard(at: Address, seqs: Iterable[int] | None = None) -> Call[int]:
    """Drops the dead letters with these seqs, or all."""
    return _dead_letters(at, "discard", seqs)


def ack(at: Address, receipts: list[str]) -> Call[Settled]:
    return at.post("ack", Settled, Receipts(receipts))


def nack(at: Address, request: Nack) -> Call[Settled]:
    return at.post("nack", Settled, request)


def extend(at: Address, receipts: list[str]) -> Call[Settled]:
    return at.post("extend", Settled, Receipts(receipts))


def _received(answer: Answer) -> Received:
    headers = answer.headers
    gap, keyed = headers["bus-gap"] == "true", headers["bus-mode"] == "key_shared"
    return Received(
        answer.body, int(headers["bus-count"]), gap, keyed, float(headers["bus-ack-timeout"])
    )


def warn_if_stale(settled: Settled) -> None:
    if settled.stale:
        logger.warning("%d messages were no longer leased here, and may come again.", settled.stale)


def receive(at: Address, limit: int, left: float, worker: int | None = None) -> Call[Received]:
    """One poll, of the `left` seconds that the caller will wait. `worker` tells tasks apart."""
    made_up = f"{UNNAMED}{socket.gethostname()}.{os.getpid()}.{worker or threading.get_native_id()}"
    wait = round(max(min(left, LONG_POLL), 0), 3)
    query = {"consumer": at.consumer or made_up, "limit": limit, "wait": wait or None}
    call = Call(
        "POST", at.path("receive"), _received, query, headers={"Accept": wire.ARROW}, wait=wait
    )
    call.patient = left == float("inf")
    return call
