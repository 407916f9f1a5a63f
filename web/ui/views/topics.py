"""Finding topics."""

from typing import Annotated

from flask import Response
from msgspec import Meta, Struct

from bus_core.bus import Bus
from bus_core.errors import InvalidPatternError
from bus_core.log.topic_search import Order, search_topics

from ..pages import page, render, visible

PAGE_ROWS = 100
Offset = Annotated[int, Meta(ge=0, le=2**31)]


class TopicsQuery(Struct):
    search: str = ""
    order: Order = "name"
    offset: Offset = 0


@page("/ui/topics", "read")
def topics(bus: Bus, query: TopicsQuery) -> Response:
    rows = slice(query.offset, query.offset + PAGE_ROWS)
    try:
        found = search_topics(bus.log, query.search, query.order, rows, visible())
    except InvalidPatternError as error:
        return render("topics.html", error.status, query=query, problem=error.problem())
    return render("topics.html", query=query, found=found, rows=rows, problem=None)
