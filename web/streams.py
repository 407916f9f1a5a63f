"""A read that goes on, as server-sent events."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import gevent
from flask import Response
from msgspec import structs

from bus_core import wire
from bus_core.bus import Bus
from bus_core.errors import BusError
from bus_core.log.cursor import Cursor
from bus_core.log.pages import Page, Read

from . import events
from .outgoing import reply

_HEADERS = [("Cache-Control", "no-store, no-transform"), ("X-Accel-Buffering", "no")]
_PAGE_BYTES = 1 << 20  # What a stalled reader holds.
_HEARTBEATS_PER_SECOND = 500
_LEAST_PAUSE, _MOST_PAUSE = 2, 15


def stream(bus: Bus, read: Read, last_event_id: str | None, *, exact: bool) -> Response | None:
    """None tells a browser that came back for more that the read has reached its `until`."""
    read = replace(
        read, start=last_event_id or read.start, max_bytes=min(read.max_bytes, _PAGE_BYTES), wait=0
    )
    # This page is empty. It turns any start into a cursor, which the browser gets at once.
    opening = bus.log.pages.read(replace(read, until="seq:0"))
    first = bus.log.pages.read(replace(read, start=str(opening.cursor)))
    if last_event_id and first.ended and not (len(first.batch) or first.gap or opening.gap):
        return None
    head = events.RETRY + (events.gap if opening.gap else events.heartbeat)(opening.cursor)
    chunks = _follow(bus, read, head, opening.cursor, first, exact=exact)
    return Response(chunks, headers=_HEADERS, content_type=wire.EVENTS)


def try_again(error: BusError) -> Response:
    """A browser gives up for good at any status but 200, and comes back after a stream ends."""
    return reply(events.RETRY + events.problem(error), wire.EVENTS, _HEADERS)


def _encode(before: Cursor, page: Page, *, exact: bool) -> bytes:
    if not len(page.batch):
        return events.heartbeat(page.cursor)
    return events.messages(page.batch, before, page.cursor, exact=exact)


def _follow(
    bus: Bus, read: Read, head: bytes, cursor: Cursor, page: Page, *, exact: bool
) -> Iterator[bytes]:
    """Only a write shows that the reader has left, so heartbeats are as frequent as is cheap."""
    yield head
    while True:
        if page.gap:
            yield events.gap(structs.replace(cursor, losses=page.cursor.losses))
        bus.metrics.counters.read += len(page.batch)
        yield page.encoded((wire.EVENTS, exact), partial(_encode, cursor, exact=exact))
        if page.ended:
            yield events.END
            return
        cursor, behind = page.cursor, page.cursor.after < bus.log.journal.tail.head
        del page
        if behind:
            gevent.sleep(0)
        if bus.stopping:
            return
        pause = min(max(len(bus.log.waiters) / _HEARTBEATS_PER_SECOND, _LEAST_PAUSE), _MOST_PAUSE)
        try:
            bus.tokens.confirm()
            page = bus.log.pages.read(replace(read, start=str(cursor), wait=pause))
        except BusError as error:
            yield events.problem(error)
            return
