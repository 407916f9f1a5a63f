from pathlib import Path

import click

from bus_core.cli import options
from bus_core.cli.output import safe
from bus_core.cli.terminal import confirm
from bus_core.units import counted


@click.command()
@click.option(
    "--store-root",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A stopped bus.",
)
@options.yes_option
def rebuild(store_root: Path, yes: bool) -> None:
    """Make a lost or damaged state anew from the files.

    What only the damaged part held is given up, and every old cursor is refused. The old state is
    kept in a folder of the store root.

    \b
    bus rebuild --store-root bus-data
    """
    from bus_core.recovery.rebuild import rebuild as run  # noqa: PLC0415

    if not yes:
        confirm(f"Replace the state of {store_root}, and end every reader's cursor?")
    done = run(store_root)
    click.echo(
        f"Found {counted(done.messages)} in {counted(done.files, 'file')}. "
        f"The next seq is {done.last_seq + 1}."
    )
    if not done.kept_tables:
        click.echo("Subscriptions and tokens are lost. Make them again before clients connect.")
    if done.old_state:
        click.echo(safe(f"The old state is in {done.old_state}. Erasing does not reach it."))
