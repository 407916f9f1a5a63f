import importlib

import click

from bus_core.cli.extras import require_extra
from bus_core.cli.server_options import with_settings
from bus_core.settings import Settings


@click.command()
@with_settings
def up(settings: Settings) -> None:
    """Run the server, with Airflow and local Spark behind it.

    \b
    bus up
    bus up --timezone Europe/Berlin --retention 90d
    """
    require_extra("up", "pipeline", "`bus serve` starts the server alone.")
    launch = importlib.import_module("bus_core.dags.local.launch")
    with launch.airflow_beside(settings, click.get_current_context().params["config"]) as token:
        importlib.import_module("bus_core.web.server").serve(settings, token)
