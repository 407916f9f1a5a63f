from datetime import datetime
from typing import get_args

import click

from bus_core.bodies import FileInfo, FileState
from bus_core.cli.connection import with_client
from bus_core.cli.options import patterns_argument
from bus_core.cli.output import json_option, print_json, print_table
from bus_core.client.blocking import Client
from bus_core.units import format_size

_DAY = click.DateTime(["%Y-%m-%d"])


def print_files(found: list[FileInfo], as_json: bool) -> None:
    if as_json:
        print_json({"files": found})
        return
    print_table(
        ("ID", "STORE", "DAY", "STATE", "MESSAGES", "SIZE", "PATH"),
        ((f.id, f.store, f.day, f.state, f.count, format_size(f.bytes), f.path) for f in found),
        right=["SIZE"],
    )


@click.command()
@patterns_argument
@click.option("--store", help="Only this store's files.")
@click.option("--state", type=click.Choice(get_args(FileState)), help="Only files in this state.")
@click.option("--from", "first", type=_DAY, metavar="DAY", help="The first day, like 2027-01-31.")
@click.option("--until", "last", type=_DAY, metavar="DAY", help="The last day.")
@json_option
@with_client
def files(
    bus: Client,
    patterns: tuple[str, ...],
    store: str | None,
    state: FileState | None,
    first: datetime | None,
    last: datetime | None,
    as_json: bool,
) -> None:
    """List the DuckDB files that hold matching topics.

    Paths are relative to the store root.

    \b
    bus files
    bus files 'orders.*' --state sealed --from 2027-01-01
    """
    first_day, last_day = (day.date() if day else None for day in (first, last))
    found = bus.files(
        patterns or "*", store=store, state=state, first_day=first_day, last_day=last_day
    )
    print_files(found, as_json)
