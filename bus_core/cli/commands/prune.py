import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.output import amount, print_json, safe
from bus_core.cli.terminal import confirm
from bus_core.client.blocking import Client


@click.command()
@click.option("--store", help="Only this store.")
@click.option(
    "--before", metavar="TIME", help="Drop the store's messages from before a time, or an age: 30d."
)
@options.dry_run_option
@options.yes_option
@options.json_option
@with_client
def prune(
    bus: Client, store: str | None, before: str | None, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Apply retention now, or drop a store's old messages.

    What a subscription is still owed stays, unless the store sets drop_unacked.

    \b
    bus prune
    bus prune --store clicks --before 30d --dry-run
    bus prune --store clicks --before 2027-01-01T00:00:00Z --yes
    """
    if not (yes or dry_run):
        found = bus.prune(store, before, dry_run=True)
        confirm(f"Drop {amount(found.count, found.bytes)} from {bus.url} for good?")
    pruned = bus.prune(store, before, dry_run=dry_run)
    if as_json:
        print_json(pruned)
        return
    click.echo(f"{'Would drop' if dry_run else 'Dropped'} {amount(pruned.count, pruned.bytes)}.")
    if pruned.held_by:
        click.echo(safe(f"More is kept for these subscriptions: {', '.join(pruned.held_by)}."))
