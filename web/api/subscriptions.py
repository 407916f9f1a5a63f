"""Subscriptions."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from flask import Response, request
from msgspec import Meta

from bus_core import wire
from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.errors import BusError
from bus_core.subscriptions.bodies import (
    Counted,
    DeadLetters,
    Nack,
    Name,
    Receipts,
    Seek,
    Settled,
    SubscriptionInfo,
    SubscriptionList,
    SubscriptionSettings,
)
from bus_core.wire.encode import encode_page

from .. import consuming
from ..flight import transfer
from ..incoming import accepted, json_body
from ..outgoing import reply
from ..routes import route
from .read import PAGE_FORMATS, PageQuery

ONE = "/v1/subscriptions/<name>"


class ReceiveQuery(PageQuery, kw_only=True):
    consumer: Annotated[str, Meta(max_length=255)] = ""


@route("GET", "/v1/subscriptions", "consume")
def list_subscriptions(bus: Bus, caller: Caller) -> SubscriptionList:
    """Lists the subscriptions, with their lag."""
    return SubscriptionList(
        [info for info in bus.subscriptions.infos() if consuming.may_use(bus, caller, info.name)]
    )


@route("PUT", ONE, "consume", takes={wire.JSON: SubscriptionSettings})
def put_subscription(bus: Bus, caller: Caller, name: Name) -> SubscriptionInfo:
    """Creates a subscription, or changes the given settings. Repeating it does not move it."""
    given = json_body(request.environ, dict[str, Any], bus.settings.max_request_size)
    consuming.require_put(bus, caller, name, given)
    bus.subscriptions.put(name, given)
    return bus.subscriptions.info(name)


@route("GET", ONE, "consume")
def get_subscription(bus: Bus, caller: Caller, name: str) -> SubscriptionInfo:
    """A subscription's settings, lag and consumers."""
    consuming.subscription(bus, caller, name)
    return bus.subscriptions.info(name)


@route("DELETE", ONE, "consume")
def delete_subscription(bus: Bus, caller: Caller, name: str) -> SubscriptionInfo:
    """Deletes a subscription, and answers with what it was. Its dead letters stay."""
    info = get_subscription(bus, caller, name)
    bus.subscriptions.delete(name)
    return info


def _unless_abandoned(body: bytes, undo: Callable[[], None]) -> Iterator[bytes]:
    """A WSGI app learns that its client has left only by being closed at a `yield`."""
    try:
        yield body
    except GeneratorExit:
        undo()
        raise


@route("POST", f"{ONE}/receive", "consume", gives=PAGE_FORMATS)
def receive(bus: Bus, caller: Caller, query: ReceiveQuery, name: str) -> Response:
    """Leases the next messages. With `wait`, it waits for one if there is none yet."""
    form, subscription = (
        accepted(request.environ, wire.FORMATS),
        consuming.subscription(bus, caller, name),
    )
    delivery = subscription.receive(query.consumer, query.limit, query.max_bytes, query.wait)
    body = encode_page(delivery.batch, form, None, gap=delivery.gap, exact=bool(query.payload))
    try:
        consuming.require_messages(caller, name, delivery.batch["topic"])
        transfer(request.environ).afford(body)
    except BusError:
        delivery.undo()
        raise
    bus.metrics.counters.read += len(delivery.batch)
    headers = [
        ("Bus-Gap", str(delivery.gap).lower()),
        ("Bus-Count", str(len(delivery.batch))),
        ("Bus-Mode", subscription.settings.mode),
        ("Bus-Ack-Timeout", str(subscription.settings.ack_timeout.written())),
    ]
    if delivery.waited and body:
        return Response(_unless_abandoned(body, delivery.undo), 200, headers, content_type=form)
    return reply(body, form, headers)


@route("GET", f"{ONE}/peek", "consume", gives=PAGE_FORMATS)
def peek(bus: Bus, caller: Caller, query: ReceiveQuery, name: str) -> Response:
    """Shows what is next, with no lease and without waiting."""
    form = accepted(request.environ, wire.FORMATS)
    batch = consuming.subscription(bus, caller, name).peek(
        query.consumer, query.limit, query.max_bytes
    )
    consuming.require_messages(caller, name, batch["topic"])
    body = encode_page(batch, form, None, gap=False, exact=bool(query.payload))
    transfer(request.environ).afford(body)
    return reply(body, form)


@route("POST", f"{ONE}/ack", "consume")
def ack(bus: Bus, caller: Caller, body: Receipts, name: str) -> Settled:
    """Marks messages as done. That is on disk when this answers."""
    return consuming.subscription(bus, caller, name).ack(body.receipts)


@route("POST", f"{ONE}/nack", "consume")
def nack(bus: Bus, caller: Caller, body: Nack, name: str) -> Settled:
    """Gives messages back, to be tried again later or to become dead letters."""
    return consuming.subscription(bus, caller, name).nack(body)


@route("POST", f"{ONE}/extend", "consume")
def extend(bus: Bus, caller: Caller, body: Receipts, name: str) -> Settled:
    """Renews leases for another `ack_timeout`."""
    return consuming.subscription(bus, caller, name).extend(body.receipts)


@route("POST", f"{ONE}/seek", "consume")
def seek(bus: Bus, caller: Caller, body: Seek, name: str) -> SubscriptionInfo:
    """Moves the position, back or forward, and ends all leases."""
    consuming.subscription(bus, caller, name).seek(body.start, body.consumer)
    return bus.subscriptions.info(name)


@route("POST", f"{ONE}/redrive", "consume")
def redrive(bus: Bus, caller: Caller, body: DeadLetters, name: str) -> Counted:
    """Returns dead letters to this subscription alone."""
    consuming.require_letters(bus, caller, consuming.subscription(bus, caller, name).name)
    return Counted(bus.subscriptions.redrive(name, body.seqs))


@route("POST", f"{ONE}/discard", "consume")
def discard(bus: Bus, caller: Caller, body: DeadLetters, name: str) -> Counted:
    """Drops dead letters."""
    consuming.require_letters(bus, caller, consuming.subscription(bus, caller, name).name)
    return Counted(bus.subscriptions.discard(name, body.seqs))
