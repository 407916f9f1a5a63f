"""The state of the bus at a glance."""

from collections import Counter
from typing import Annotated, Literal

import msgspec
from flask import Response
from msgspec import Meta, Struct

from bus_core import codec
from bus_core.access import consuming, sight
from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.log.topic_search import search_topics
from bus_core.metrics.metrics import HISTORY_SECONDS
from bus_core.subscriptions.subscriptions import MAX_SUBSCRIPTIONS

from ...outgoing import reply
from ..history import chart_series, lag_trends
from ..pages import page, render, visible

LISTED = 5


class Pipeline(Struct):
    """What `bus up` says of its Airflow."""

    state: Literal["starting", "running", "failed"]
    url: Annotated[str, Meta(pattern=r"^(https?://|$)")]
    detail: str


class RangeQuery(Struct):
    seconds: Annotated[int, Meta(ge=60, le=HISTORY_SECONDS)] = 900


class HistoryQuery(RangeQuery):
    subscription: str | None = None


def _pipeline(bus: Bus) -> Pipeline | None:
    try:
        written = (bus.settings.root / "airflow" / "pipeline.json").read_bytes()
        return codec.from_json(written, Pipeline)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        return Pipeline("failed", "", f"Its state cannot be read: {error}.")


@page("/", "read")
def overview(bus: Bus, caller: Caller, query: RangeQuery) -> Response:
    infos, pipeline = bus.metrics.subscriptions(MAX_SUBSCRIPTIONS), _pipeline(bus)
    if not (has_charts := sight.sees_metrics(caller)):
        infos = [info for info in infos if consuming.may_use(bus, caller, info.name)]
        pipeline = pipeline and Pipeline(pipeline.state, "", "")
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
