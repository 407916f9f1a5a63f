"""The tables that more than one command prints."""

import click

from bus_core.bodies import FileInfo
from bus_core.cli.output import print_json, print_table
from bus_core.recovery.bodies import Damage
from bus_core.units import format_size


def print_files(found: list[FileInfo], as_json: bool) -> None:
    if as_json:
        print_json({"files": found})
        return
    print_table(
        ("ID", "STORE", "DAY", "STATE", "MESSAGES", "SIZE", "PATH"),
        ((f.id, f.store, f.day, f.state, f.count, format_size(f.bytes), f.path) for f in found),
        right=["SIZE"],
    )


def print_damage(damaged: list[Damage]) -> None:
    if damaged:
        rows = ((damage.path, damage.count, damage.cause) for damage in damaged)
        print_table(("DAMAGED", "MESSAGES", "CAUSE"), rows)
    else:
        click.echo("No damage found.")
