"""Listing topics, and removing messages."""

from typing import Annotated

from msgspec import Meta, Struct

from bus_core.access.caller import Caller
from bus_core.bodies import Erase, Erased, Prune, Pruned, TopicList
from bus_core.bus import Bus
from bus_core.errors import InvalidRequestError
from bus_core.log.filter import Filter
from bus_core.patterns import Patterns, parse_pattern

from ..routes import route


class TopicsQuery(Struct):
    topic: list[str] = []
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 1000


class EraseQuery(Struct):
    dry_run: bool = False


@route("GET", "/v1/topics", "read")
def list_topics(bus: Bus, caller: Caller, query: TopicsQuery) -> TopicList:
    """Lists topics by name, with what each holds."""
    topics = Patterns.parse(query.topic or ["*"])
    return bus.log.topics(
        Filter(topics, visible=caller.narrowing(topics)), query.after, query.limit
    )


@route("DELETE", "/v1/topics/<topic:topic>", "erase")
def erase_topic(bus: Bus, caller: Caller, query: EraseQuery, topic: str) -> Erased:
    """Erases all of one topic's messages. Its numbering goes on."""
    if not parse_pattern(topic).exact:
        raise InvalidRequestError("This takes one exact topic; POST /v1/erase takes patterns.")
    return erase(bus, caller, Erase([topic], dry_run=query.dry_run))


@route("POST", "/v1/erase", "erase")
def erase(bus: Bus, caller: Caller, body: Erase) -> Erased:
    """Erases matching messages. When this answers, their bytes have left the store root."""
    caller.require_patterns("erase", Patterns.parse(body.topics or ["*"]))
    return bus.log.eraser.erase(body)


@route("POST", "/v1/prune", "admin")
def prune(bus: Bus, body: Prune) -> Pruned:
    """Applies retention now, or drops a store's messages from before a time."""
    return bus.log.prune(body)
