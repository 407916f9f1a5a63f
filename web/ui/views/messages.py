"""Browsing, tailing and exporting messages."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import gevent
from flask import Response
from msgspec import Meta, Struct, field

from bus_core import wire
from bus_core.bus import Bus
from bus_core.errors import BusError, ShuttingDownError
from bus_core.log.filter import Filter, parse_tags
from bus_core.log.pages import Page, Read
from bus_core.log.recent import Span, newest, span
from bus_core.patterns import Patterns
from bus_core.transfer.envelopes import export_lines

from ...outgoing import as_download
from ..pages import page, render, visible

PAGE_ROWS = 50
PATIENCE = 0.05
"""A longer search goes on in further requests, so that the page shows what it has at once."""
Seq = Annotated[int, Meta(ge=0, le=2**62)]
_NOTHING = re.compile("(?!)")


class MessagesQuery(Struct, kw_only=True):
    topic: list[str] = []
    tag: list[str] = []
    key: str = ""
    start: str = field(name="from", default="")
    until: str = ""
    live: bool = False

    def filter(self) -> Filter:
        topics = Patterns.parse([each for each in self.topic if each] or ["*"])
        return Filter(topics, parse_tags(filter(None, self.tag)), self.key or None, visible())

    def span(self, bus: Bus) -> Span:
        return span(bus.log, self.filter(), self.start, self.until)


class NewerQuery(MessagesQuery, kw_only=True):
    after: Seq


class OlderQuery(NewerQuery, kw_only=True):
    through: Seq
    limit: Annotated[int, Meta(ge=1, le=PAGE_ROWS)] = PAGE_ROWS


@page("/ui/messages", "read")
def messages(bus: Bus, query: MessagesQuery) -> Response:
    try:
        within = query.span(bus)
        found = newest(bus.log, query.filter(), within, PAGE_ROWS, PATIENCE)
    except BusError as error:
        return render("messages.html", error.status, query=query, problem=error.problem())
    return render(
        "messages.html", query=query, found=found, within=within, limit=PAGE_ROWS, problem=None
    )


@page("/ui/messages/older", "read")
def older_messages(bus: Bus, query: OlderQuery) -> Response:
    within = Span(query.after, query.through)
    found = newest(bus.log, query.filter(), within, query.limit, PATIENCE)
    return render("parts/older.html", found=found, limit=query.limit)


@page("/ui/messages/newer", "read")
def newer_messages(bus: Bus, query: NewerQuery) -> Response:
    """The live tail. However busy the bus, it gives one page and says what it passed over."""
    asked = query.span(bus)
    within = Span(max(query.after, asked.after), max(query.after, asked.through))
    found = newest(bus.log, query.filter(), within, PAGE_ROWS, PATIENCE)
    return render("parts/newer.html", found=found, within=within)


@page("/ui/messages/export", "read", linkable=False)
def export_messages(bus: Bus, query: MessagesQuery) -> Response:
    """Every matching message, oldest first, as `bus export` writes them."""
    within = query.span(bus)
    read = Read(query.filter(), f"seq:{within.after + 1}", f"seq:{within.through + 1}", 5000)

    def lines(found: Page) -> Iterator[bytes]:
        """An error breaks the response off, so that the browser shows the download as failed."""
        while not bus.stopping:
            if len(found.batch):
                yield export_lines(found.batch, _NOTHING)
            if found.ended:
                return
            gevent.sleep(0)
            bus.tokens.confirm()
            found = bus.log.pages.read(replace(read, start=str(found.cursor)))
        raise ShuttingDownError("The server stopped before the export was whole.")

    chunks = lines(bus.log.pages.read(read))
    return Response(chunks, headers=as_download("messages.ndjson"), content_type=wire.NDJSON)
