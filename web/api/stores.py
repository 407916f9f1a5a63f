"""Where messages would go."""

from msgspec import Struct

from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.errors import InvalidRequestError
from bus_core.load.bodies import Destination
from bus_core.wire.rules import topic_fault

from ..routes import route


class DestinationQuery(Struct):
    topic: str


@route("GET", "/v1/destination", "publish")
def destination(bus: Bus, caller: Caller, query: DestinationQuery) -> Destination:
    """Says which store a topic's next message would go to, and stores nothing."""
    caller.require_topics("publish", [query.topic])
    if fault := topic_fault(query.topic):
        raise InvalidRequestError(f"{query.topic[:255]!r} is refused: {fault}.")
    name, limits = bus.log.journal.stores.destination(query.topic)
    return Destination(name, limits.max_messages is not None or limits.max_bytes is not None)
