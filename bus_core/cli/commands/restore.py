import shlex
from pathlib import Path

import click

from bus_core.cli.output import safe
from bus_core.times import format_time


@click.command()
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--store-root",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A new or empty folder.",
)
def restore(folder: Path, store_root: Path) -> None:
    """Make a new store root from a backup.

    It starts a new epoch, in which cursors from beyond the backup are refused.

    \b
    bus restore /mnt/backups/bus --store-root /var/lib/bus
    """
    from bus_core.recovery.bodies import SETTINGS_FILE  # noqa: PLC0415
    from bus_core.recovery.restore import restore as run  # noqa: PLC0415

    manifest = run(folder, store_root)
    click.echo(f"Restored to seq {manifest.last_seq}, as of {format_time(manifest.time)}.")
    settings = shlex.quote(str(store_root / SETTINGS_FILE))
    click.echo(safe(f"Start it with its settings: bus serve --config {settings}"))
