"""Subscriptions: their lag, consumers, next messages and dead letters."""

from contextlib import suppress
from functools import partial

from flask import Response
from msgspec import Struct

from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.errors import BusError, FileDamagedError
from bus_core.log.filter import Filter
from bus_core.log.recent import Span, as_messages, newest
from bus_core.patterns import Patterns
from bus_core.subscriptions.bodies import SubscriptionInfo, SubscriptionSettings
from bus_core.subscriptions.letters import dead_topic

from ... import consuming
from ..history import lag_trends
from ..pages import page, render, visible
from .messages import PAGE_ROWS, PATIENCE, Seq
from .topics import Offset

PEEKED = 5


class ListQuery(Struct):
    offset: Offset = 0


class LettersQuery(Struct):
    through: Seq | None = None


@page("/ui/subscriptions", "consume")
def subscriptions(bus: Bus, caller: Caller, query: ListQuery) -> Response:
    names, rows = consuming.usable(bus, caller), slice(query.offset, query.offset + PAGE_ROWS)
    infos: dict[str, SubscriptionInfo | None] = dict.fromkeys(names[rows])
    for name in infos:
        with suppress(BusError):  # Its own page says why.
            infos[name] = bus.subscriptions.info(name)
    return render(
        "subscriptions.html",
        subscriptions=infos,
        trends=lag_trends(bus, names[rows]),
        rows=rows,
        total=len(names),
        defaults=SubscriptionSettings(),
    )


@page("/ui/subscriptions/<name>", "consume")
def subscription(bus: Bus, caller: Caller, query: LettersQuery, name: str) -> Response:
    """One that a damaged file holds up still has its controls, so that it can be moved past it."""
    chosen = consuming.subscription(bus, caller, name)
    show = partial(render, "subscription.html", name=name, settings=chosen.settings)
    letters = Filter(Patterns.parse([dead_topic(name)]), visible=visible())
    within = Span(0, query.through or bus.log.journal.tail.head)
    try:
        upcoming = chosen.peek("", PEEKED, 1 << 20)
        consuming.require_messages(caller, name, upcoming["topic"])
        return show(
            info=bus.subscriptions.info(name),
            upcoming=as_messages(upcoming),
            letters=newest(bus.log, letters, within, PAGE_ROWS, PATIENCE),
            problem=None,
        )
    except FileDamagedError as error:
        return show(problem=error.problem())


@page("/ui/subscriptions/<name>/progress", "consume")
def subscription_progress(bus: Bus, caller: Caller, name: str) -> Response:
    consuming.subscription(bus, caller, name)
    return render("parts/progress.html", info=bus.subscriptions.info(name))
