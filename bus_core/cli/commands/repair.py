import mmap
from pathlib import Path

import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.listings import print_damage
from bus_core.cli.output import amount, note, safe
from bus_core.cli.terminal import confirm
from bus_core.client.blocking import Client
from bus_core.errors import ConflictError, NotFoundError, TooLargeError
from bus_core.recovery import calls
from bus_core.recovery.backup_folder import BackupFolder
from bus_core.recovery.bodies import Damage
from bus_core.units import counted


def _copies(source: Path, damaged: list[Damage]) -> dict[str, Path]:
    """By path, where a copy of each file should be."""
    if (backup := BackupFolder(source)).exists():
        return {part.path: backup.file(part) for part in backup.manifest().parts}
    if not source.is_dir() and len(damaged) > 1:
        raise click.UsageError("Several files are damaged. Name the one that this is a copy of.")
    return {damage.path: source / damage.path if source.is_dir() else source for damage in damaged}


def _put_back(bus: Client, path: str, copy: Path | None) -> bool:
    try:
        if not (copy and copy.is_file() and copy.stat().st_size):
            raise NotFoundError("There is no copy of it there.")
        with copy.open("rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        bus.send(calls.put_back(path, content))
    except (ConflictError, NotFoundError, TooLargeError) as error:
        note(f"{path}: {error}")
        return False
    click.echo(safe(f"Put {path} back."))
    return True


@click.command()
@click.argument("paths", nargs=-1)
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, path_type=Path),
    help="A backup, a copy of the store root, or a copy of one file.",
)
@click.option("--give-up", is_flag=True, help="Delete the named files, and lose their messages.")
@options.yes_option
@with_client
def repair(
    bus: Client, paths: tuple[str, ...], source: Path | None, give_up: bool, yes: bool
) -> None:
    """List damaged files, put good copies back, or give files up.

    \b
    bus repair
    bus repair --from /mnt/backups/bus
    bus repair stores/orders/2027-01-01.1.duckdb --give-up
    """
    if give_up and (source or not paths):
        raise click.UsageError("--give-up takes the paths of the files, and no --from.")
    known = bus.send(calls.verify(*paths)).damaged if paths else bus.send(calls.damaged())
    damaged = [damage for damage in known if not paths or damage.path in paths]
    if sound := sorted(set(paths) - {damage.path for damage in damaged}):
        raise click.ClickException(safe(f"{sound[0]} is not a damaged file; see `bus repair`."))
    if give_up:
        if not yes:
            held = counted(sum(damage.count or 0 for damage in damaged))
            confirm(f"Delete {counted(len(damaged), 'file')} with {held} from {bus.url} for good?")
        for damage in damaged:
            lost = bus.send(calls.give_up(damage.path))
            click.echo(safe(f"Gave up {damage.path}, and {amount(lost.count, lost.bytes)}."))
    elif source and damaged:
        copies = _copies(source, damaged)
        done = [_put_back(bus, damage.path, copies.get(damage.path)) for damage in damaged]
        if not all(done):
            raise SystemExit(1)
    else:
        print_damage(damaged)
