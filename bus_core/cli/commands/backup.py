from pathlib import Path

import click

from bus_core.cli.connection import with_client
from bus_core.cli.output import safe
from bus_core.client.blocking import Client
from bus_core.recovery.backup import back_up
from bus_core.units import counted, format_size


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@with_client
def backup(bus: Client, folder: Path) -> None:
    """Copy a running bus, as it is at one moment, into a folder.

    Run it again on the same folder to bring that up to date. Only what is new is copied, and the
    previous backup stays whole until the next one is.

    \b
    bus backup /mnt/backups/bus
    """
    done = back_up(bus, folder)
    click.echo(
        safe(
            f"Backed up to seq {done.manifest.last_seq} in {folder}. Copied {done.copied:,} of "
            f"{counted(len(done.manifest.parts), 'file')} ({format_size(done.copied_bytes)})."
        )
    )
