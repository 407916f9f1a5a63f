import signal
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.output import json_option, note, print_json, print_table
from bus_core.cli.terminal import confirm
from bus_core.client.blocking import Client
from bus_core.client.protocol import json_call
from bus_core.load.bodies import Destination
from bus_core.patterns import Patterns
from bus_core.units import Duration, Size, format_size

if TYPE_CHECKING:
    from bus_core.load.meter import Flow
    from bus_core.load.plan import Plan
    from bus_core.load.run import Report

_THREADS = click.IntRange(0, 1000)
_MOST_BATCH_BYTES = 1 << 30
_CHECKED_TOPICS = 100


def _check(plan: "Plan") -> None:
    if not (plan.publishers or plan.subscribers):
        raise click.UsageError("There is nothing to do with no publishers and no subscribers.")
    if not plan.duration:
        raise click.BadParameter("it must be more than 0.", param_hint="--duration")
    if len(plan.patterns) > plan.subscribers:
        raise click.UsageError(
            f"A subscriber reads one pattern, so pass --subscribers {len(plan.patterns)} or more."
        )
    if plan.publishers and plan.batch_size * plan.size > _MOST_BATCH_BYTES:
        raise click.UsageError("A request would be over 1 GiB. Lower --size or --batch.")


def _spare_subscriptions(bus: Client, plan: "Plan") -> None:
    names = plan.topic_names
    for each in bus.subscriptions():
        wanted = Patterns.parse(each.topics)
        if each.tags.items() <= plan.tags.items() and any(map(wanted.matches, names)):
            confirm(f"The subscription {each.name!r} would be sent the made-up messages. Go on?")


def _spare_messages(plan: "Plan") -> None:
    for pattern in plan.patterns:
        if not pattern.startswith(f"{plan.prefix}."):
            confirm(
                f"{pattern!r} may match other topics, and a store with delete_when_acked drops "
                "what is acked. Go on?"
            )


def _spare_stores(bus: Client, plan: "Plan") -> None:
    for topic in plan.topic_names[:_CHECKED_TOPICS]:
        found = bus.send(json_call("GET", "/v1/destination", Destination, topic=topic))
        if found.capped:
            confirm(
                f"{topic} goes to the store {found.store!r}, whose limits may drop or refuse other "
                "messages to make room. Go on?"
            )
            return


def _milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f} ms"


def _brief(flow: "Flow") -> str:
    p50, p99 = _milliseconds(flow.p50_ms), _milliseconds(flow.p99_ms)
    return f"{flow.messages_per_second:>9,.0f}/s  p50 {p50:>8}  p99 {p99:>8}"


def _print(report: "Report") -> None:
    rows = [
        (
            name,
            f"{flow.messages:,}",
            f"{flow.messages_per_second:,.0f}",
            f"{format_size(flow.bytes_per_second)}/s",
            *map(_milliseconds, (flow.p50_ms, flow.p99_ms, flow.max_ms)),
        )
        for name, flow in (("published", report.published), ("received", report.received))
    ]
    headings = ("", "MESSAGES", "A SECOND", "PAYLOADS", "P50", "P99", "MAX")
    print_table(headings, rows, right=headings[1:])


@click.command()
@click.option(
    "--publishers",
    type=_THREADS,
    default=2,
    show_default=True,
    metavar="N",
    help="How many publish at once.",
)
@click.option(
    "--subscribers",
    type=_THREADS,
    default=1,
    show_default=True,
    metavar="N",
    help="How many read at once.",
)
@click.option(
    "--pattern",
    "patterns",
    multiple=True,
    metavar="PATTERN",
    help="What a subscriber reads. Repeats; they take one each, in turn.  [default: PREFIX.*]",
)
@click.option("--ack", is_flag=True, help="Receive and ack through temporary subscriptions.")
@click.option(
    "--prefix",
    default="bus-bench",
    show_default=True,
    metavar="PREFIX",
    help="Publish to PREFIX.0, PREFIX.1 and so on.",
)
@click.option(
    "--topics",
    type=click.IntRange(1, 1_000_000),
    default=1,
    show_default=True,
    metavar="N",
    help="How many topics.",
)
@click.option(
    "--rate",
    type=click.IntRange(1),
    metavar="N",
    help="Messages a second, in all.  [default: as many as the server takes]",
)
@click.option(
    "--size",
    type=Size.parse,
    default="200",
    show_default=True,
    metavar="SIZE",
    help="Of a payload, like 10KB.",
)
@click.option(
    "--batch",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="Messages a request.  [default: up to 1000, to suit the rate and size]",
)
@click.option(
    "--duration",
    type=Duration.parse,
    default="10s",
    show_default=True,
    metavar="TIME",
    help="How long to publish.",
)
@click.option("--keep", is_flag=True, help="Do not erase the run's messages at the end.")
@options.yes_option
@json_option
@with_client
def bench(bus: Client, keep: bool, yes: bool, as_json: bool, **load: Any) -> None:
    """Put a load on the server, and show throughput and latency.

    It publishes to topics of its own, and erases its messages at the end.

    \b
    bus bench
    bus bench --rate 5000 --size 1KB --subscribers 10 --duration 1min
    bus bench --topics 100 --subscribers 2 --pattern 'bus-bench.1*' --pattern 'bus-bench.7'
    """
    from bus_core.load.plan import Plan  # noqa: PLC0415
    from bus_core.load.run import Run  # noqa: PLC0415

    _check(plan := Plan(**load))
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    if plan.ack and not yes:
        _spare_messages(plan)
    if plan.publishers and not yes:
        _spare_subscriptions(bus, plan)
        _spare_stores(bus, plan)
    with ExitStack() as ending:
        if plan.publishers and not keep:
            # A token that could not clean up is refused before it has published.
            bus.erase(plan.pattern, tags=plan.tags, dry_run=True)
            ending.callback(bus.erase, plan.pattern, tags=plan.tags)
        with Run(bus, plan) as run, suppress(KeyboardInterrupt):
            for now in run.each_second():
                published, received = _brief(now.published), _brief(now.received)
                note(f"{now.seconds:4.0f} s  published {published}   received {received}")
        (print_json if as_json else _print)(total := run.total())
        if plan.publishers and plan.rate and total.published.messages_per_second < 0.95 * plan.rate:
            note(f"{plan.rate:,} a second was not reached. A larger --batch may reach it.")
