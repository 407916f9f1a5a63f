from pathlib import Path

import click

from bus_core.cli import options
from bus_core.cli.connection import reached, url_option
from bus_core.cli.listings import print_damage
from bus_core.cli.output import print_json
from bus_core.recovery import calls
from bus_core.units import counted


@click.command()
@click.option(
    "--store-root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A stopped bus, or a backup. Nothing in it is changed.",
)
@url_option
@options.json_option
def verify(store_root: Path | None, url: str | None, as_json: bool) -> None:
    """Read every file through, and exit with 1 if one is damaged.

    With no --store-root, a running server reads its own files and marks the damaged ones.

    \b
    bus verify --store-root bus-data
    bus verify --store-root /mnt/backups/bus
    bus verify
    """
    if store_root and url:
        raise click.UsageError("Give --store-root or --url, not both.")
    if store_root:
        from bus_core.recovery.verify import verify as offline  # noqa: PLC0415

        found = offline(store_root)
    else:
        with reached(url) as bus:
            found = bus.send(calls.verify())
    if as_json:
        print_json(found)
    else:
        click.echo(f"Checked {counted(found.checked, 'file')}.")
        print_damage(found.damaged)
    if found.damaged:
        raise SystemExit(1)
