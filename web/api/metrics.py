"""Metrics."""

from flask import Response, request
from msgspec import Struct
from prometheus_client.exposition import choose_encoder

from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.metrics.bodies import SampleList
from bus_core.units import Duration

from .. import sight
from ..outgoing import reply
from ..prometheus import registry
from ..routes import route


class HistoryQuery(Struct):
    last: Duration = Duration(300)


@route("GET", "/metrics", "read", gives={"text/plain": str})
def prometheus_metrics(bus: Bus, caller: Caller) -> Response:
    """The metrics, for Prometheus."""
    sight.require_metrics(caller)
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return reply(encode(registry(bus)), content_type)


@route("GET", "/v1/metrics", "read")
def recent_samples(bus: Bus, caller: Caller, query: HistoryQuery) -> SampleList:
    """Samples of rates, connections, lag and backlog, from up to the last hour."""
    sight.require_metrics(caller)
    return SampleList(bus.metrics.history(query.last))
