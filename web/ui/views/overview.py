"""The state of the bus at a glance."""

from collections import Counter
from typing import Annotated, Literal

import msgspec
from flask import Response
from msgspec import Meta, Struct

from bus_core import codec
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
def overview(bus: Bus, query: RangeQuery) -> Response:
    infos = bus.metrics.subscriptions(MAX_SUBSCRIPTIONS)
    return render(
        "overview.html",
        query=query,
        status=bus.status(),
        topics=search_topics(bus.log, "", "count", slice(LISTED), visible()).topics,
        subscriptions=infos,
        listed=LISTED,
        trends=lag_trends(bus, [info.name for info in infos[:LISTED]]),
        pipeline=_pipeline(bus),
        reports=Counter(report.state for report in bus.reports.all()),
    )


@page("/ui/history", "read")
def history(bus: Bus, query: HistoryQuery) -> Response:
    """The series that the live charts draw."""
    return reply(codec.to_json(chart_series(bus, query.seconds, query.subscription)))
