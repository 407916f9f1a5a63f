from collections import defaultdict

import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.output import amount, note, print_json
from bus_core.cli.terminal import confirm
from bus_core.client.blocking import Client
from bus_core.errors import ForbiddenError
from bus_core.reports.bodies import ReportInfo


def _days(reports: list[ReportInfo]) -> str:
    first, last = reports[0].day, reports[-1].day
    return str(first) if first == last else f"{len(reports)} days from {first} to {last}"


def _remedy(report: ReportInfo) -> str:
    if report.state != "pending":
        return "No rollup makes it now, so delete it."
    if report.needs_force:
        return "Other messages have expired, so it must be forced; `bus rollup` says how."
    return "`bus rollup` makes it again."


def _name_outdated_reports(bus: Client) -> None:
    try:
        reports = bus.reports()
    except ForbiddenError:
        note("Reports may still hold erased data. This token may not list them.")
        return
    alike = defaultdict(list)
    for report in reports:
        if report.erased:
            alike[report.name, _remedy(report)].append(report)
    for (name, remedy), days in alike.items():
        note(f"The report {name} may still hold erased data, for {_days(days)}. {remedy}")


@click.command()
@options.patterns_argument
@options.topic_option
@options.key_option
@options.tag_option()
@options.dry_run_option
@options.yes_option
@options.json_option
@with_client
def erase(
    bus: Client,
    patterns: tuple[str, ...],
    topics: tuple[str, ...],
    key: str | None,
    tags: dict[str, str],
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase matching messages from the disk, for good.

    A message must match one of the patterns, the key and all the tags. Reports that may still
    hold erased data are named afterwards.

    \b
    bus erase 'test.*'
    bus erase --key customer-17 --dry-run
    bus erase '*' --yes
    """
    patterns += topics
    if not (patterns or tags) and key is None:
        raise click.UsageError("Give a pattern, --key or --tag. The pattern '*' is everything.")
    if not (yes or dry_run):
        found = bus.erase(patterns, key=key, tags=tags, dry_run=True)
        confirm(f"Erase {amount(found.count, found.bytes)} from {bus.url} for good?")
    erased = bus.erase(patterns, key=key, tags=tags, dry_run=dry_run)
    if as_json:
        print_json(erased)
    else:
        click.echo(
            f"{'Would erase' if dry_run else 'Erased'} {amount(erased.count, erased.bytes)}."
        )
    if not dry_run:
        _name_outdated_reports(bus)
