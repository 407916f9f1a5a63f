import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.output import amount, json_option, print_json
from bus_core.cli.terminal import confirm
from bus_core.client.blocking import Client


@click.command()
@options.patterns_argument
@click.option("--topic", "topics", multiple=True, metavar="PATTERN", help="The same as PATTERN.")
@options.key_option
@options.tag_option()
@options.dry_run_option
@options.yes_option
@json_option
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

    A message must match one of the patterns, the key and all the tags.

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
