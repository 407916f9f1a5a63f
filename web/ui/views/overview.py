"""The state of the bus at a glance."""

from collections import Counter
from typing import Annotated

from flask import Response
from msgspec import Meta, Struct

from bus_core import codec
from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.log.topic_search import search_topics
from bus_core.metrics.metrics import HISTORY_SECONDS
from bus_core.reports.pipeline_state import PipelineState, pipeline_state
from bus_core.subscriptions.subscriptions import MAX_SUBSCRIPTIONS

from ... import consuming, sight
from ...outgoing import reply
from ..history import chart_series, lag_trends
from ..pages import page, render, visible

LISTED = 5


class RangeQuery(Struct):
    seconds: Annotated[int, Meta(ge=60, le=HISTORY_SECONDS)] = 900


class HistoryQuery(RangeQuery):
    subscription: str | None = None


@page("/", "read")
def overview(bus: Bus, caller: Caller, query: RangeQuery) -> Response:
    infos, pipeline = (
        bus.metrics.subscriptions(MAX_SUBSCRIPTIONS),
        pipeline_state(bus.settings.root),
    )
    if not (has_charts := sight.sees_metrics(caller)):
        infos = [info for info in infos if consuming.may_use(bus, caller, info.name)]
        pipeline = pipeline and PipelineState(pipeline.state, "", "")
    return render(
        "overview.html",
        query=query,
        status=sight.status(bus, caller),
        topics=search_topics(bus.log, "", "count", slice(LISTED), visible()).topics,
        subscriptions=infos,
        listed=LISTED,
        trends=lag_trends(bus, [info.name for info in infos[:LISTED]]),
        pipeline=pipeline,
        has_charts=has_charts,
        reports=Counter(report.state for report in sight.reports(bus, caller)),
    )


@page("/ui/history", "token")
def history(bus: Bus, caller: Caller, query: HistoryQuery) -> Response:
    """The series that the live charts draw."""
    series = chart_series(bus, query.seconds, name := query.subscription)
    if name is not None and consuming.may_use(bus, caller, name):
        series = {"time": series["time"], "lag": series["lag"]}
    else:
        sight.require_metrics(caller)
    return reply(codec.to_json(series))
