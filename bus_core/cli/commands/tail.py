from typing import Any

import click

from bus_core import wire
from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.messages import print_messages, wants_json, warn_of_gap
from bus_core.cli.output import safe_json, write
from bus_core.cli.terminal import leave_with_reader
from bus_core.client.blocking import Client


@click.command()
@options.patterns_argument
@options.from_option
@options.until_option
@options.tag_option()
@options.key_option
@options.limit_option
@click.option("--follow/--no-follow", "-f", default=True, help="Wait for more.  [default: follow]")
@options.json_option
@with_client
def tail(bus: Client, patterns: tuple[str, ...], as_json: bool, **read: Any) -> None:
    """Print messages, and wait for more.

    A terminal gets a line for each message, and a pipe gets NDJSON.

    \b
    bus tail 'orders.*' --from now
    bus tail --from last:10 --tag region:eu
    bus tail orders.created --from 15min --no-follow | jq .data
    """
    as_json = wants_json(as_json)
    leave_with_reader()
    form = wire.NDJSON if as_json else wire.ARROW
    for page in bus.pages(patterns or "*", form=form, on_gap=warn_of_gap, **read):
        if as_json:
            write(safe_json(page.body))
        else:
            print_messages(page.messages(), as_json)
