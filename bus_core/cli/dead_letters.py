"""The commands of `bus subscriptions` for dead letters."""

import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.messages import print_messages
from bus_core.cli.output import note
from bus_core.cli.terminal import confirm
from bus_core.client.blocking import Client
from bus_core.units import counted

_seqs_argument = click.argument("seqs", nargs=-1, type=click.IntRange(1), metavar="[SEQ]...")


@click.command()
@options.name_argument
@options.limit_option
@options.json_option
@with_client
def dead(bus: Client, name: str, limit: int | None, as_json: bool) -> None:
    """Print dead letters. Their tags say where they came from, and why they failed.

    \b
    bus subscriptions dead billing
    """
    bus.subscription(name).info()
    for page in bus.pages(f"!dead/{name}", follow=False, limit=limit):
        print_messages(page.messages(), as_json)


@click.command()
@options.name_argument
@_seqs_argument
@with_client
def redrive(bus: Client, name: str, seqs: tuple[int, ...]) -> None:
    """Deliver dead letters again: those with these seqs, or all.

    \b
    bus subscriptions redrive billing
    bus subscriptions redrive billing 1041 1077
    """
    note(f"Redrove {counted(bus.subscription(name).redrive(seqs or None), 'dead letter')}.")


@click.command()
@options.name_argument
@_seqs_argument
@options.yes_option
@with_client
def discard(bus: Client, name: str, seqs: tuple[int, ...], yes: bool) -> None:
    """Drop dead letters for good: those with these seqs, or all.

    \b
    bus subscriptions discard billing 1041
    bus subscriptions discard billing --yes
    """
    subscription = bus.subscription(name)
    if not (yes or seqs):
        confirm(f"Discard {counted(subscription.info().dead, 'dead letter')} of {name} for good?")
    note(f"Discarded {counted(subscription.discard(seqs or None), 'dead letter')}.")
