import signal
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.output import note, print_json, print_table
from bus_core.cli.terminal import confirm
from bus_core.client.blocking import Client
from bus_core.units import Duration, Size, format_size

if TYPE_CHECKING:
    from bus_core.load.meter import Flow
    from bus_core.load.plan import Plan
    from bus_core.load.run import Report

_THREADS = click.IntRange(0, 1000)
_MOST_BATCH_BYTES = 1 << 30
_number_option = partial(click.option, metavar="N")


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


@click.command(context_settings={"show_default": True})
@_number_option("--publishers", type=_THREADS, default=2, help="How many publish at once.")
@_number_option("--subscribers", type=_THREADS, default=1, help="How many read at once.")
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
    metavar="PREFIX",
    help="Publish to PREFIX.0, PREFIX.1 and so on.",
)
@_number_option("--topics", type=click.IntRange(1, 1_000_000), default=1, help="How many topics.")
@_number_option(
    "--rate",
    type=click.IntRange(1),
    help="Messages a second, in all.  [default: as many as the server takes]",
)
@click.option(
    "--size", type=Size.parse, default="200", metavar="SIZE", help="Of a payload, like 10KB."
)
@_number_option(
    "--batch",
    type=click.IntRange(1, 1_000_000),
    help="Messages a request.  [default: up to 1000, to suit the rate and size]",
)
@click.option(
    "--duration", type=Duration.parse, default="10s", metavar="TIME", help="How long to publish."
)
@click.option("--keep", is_flag=True, help="Do not erase the run's messages at the end.")
@options.yes_option
@options.json_option
@with_client
def bench(bus: Client, keep: bool, yes: bool, as_json: bool, **load: Any) -> None:
    """Put a load on the server, and show throughput and latency.

    It publishes to topics of its own, and erases its messages at the end.

    \b
    bus bench
    bus bench --rate 5000 --size 1KB --subscribers 10 --duration 1min
    bus bench --topics 100 --subscribers 2 --pattern 'bus-bench.1*' --pattern 'bus-bench.7'
    """
    from bus_core.load.hazards import hazards  # noqa: PLC0415
    from bus_core.load.plan import Plan  # noqa: PLC0415
    from bus_core.load.run import Run  # noqa: PLC0415

    _check(plan := Plan(**load))
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    if not yes:
        for hazard in hazards(bus, plan):
            confirm(f"{hazard} Go on?")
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
