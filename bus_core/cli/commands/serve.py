import importlib

import click

from bus_core.cli.server_options import with_settings
from bus_core.settings import Settings


@click.command()
@with_settings
def serve(settings: Settings) -> None:
    """Run the server alone, without Airflow and Spark.

    \b
    bus serve
    bus serve --store-root /var/lib/bus --store-pattern 'orders:orders[.].*' --retention 90d
    """
    importlib.import_module("bus_core.web.server").serve(settings)
