import click

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.listings import print_files
from bus_core.client.blocking import Client


@click.command()
@click.option(
    "--day",
    metavar="DAY",
    help="Seal up to this day, which must be over; `finished` is every day that is over.  "
    "[default: everything so far]",
)
@options.json_option
@with_client
def rotate(bus: Client, day: str | None, as_json: bool) -> None:
    """Seal files, and list those that were sealed.

    \b
    bus rotate
    bus rotate --day 2027-01-01
    bus rotate --day finished
    """
    sealed = bus.rotate(day)
    if sealed or as_json:
        print_files(sealed, as_json)
    else:
        click.echo("There was nothing to seal.")
