from datetime import date
from typing import get_args

import click

from bus_core.bodies import FileState
from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.listings import print_files
from bus_core.client.blocking import Client


@click.command()
@options.patterns_argument
@click.option("--store", help="Only this store's files.")
@click.option("--state", type=click.Choice(get_args(FileState)), help="Only files in this state.")
@options.day_option("--from", "first_day", help="The first day, like 2027-01-31.")
@options.day_option("--until", "last_day", help="The last day.")
@options.json_option
@with_client
def files(
    bus: Client,
    patterns: tuple[str, ...],
    store: str | None,
    state: FileState | None,
    first_day: date | None,
    last_day: date | None,
    as_json: bool,
) -> None:
    """List the DuckDB files that hold matching topics.

    Paths are relative to the store root.

    \b
    bus files
    bus files 'orders.*' --state sealed --from 2027-01-01
    """
    found = bus.files(
        patterns or "*", store=store, state=state, first_day=first_day, last_day=last_day
    )
    print_files(found, as_json)
