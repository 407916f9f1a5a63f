import importlib
from importlib.util import find_spec

import click

from bus_core.cli.server_options import with_settings
from bus_core.errors import CannotStartError
from bus_core.settings import Settings

_PIPELINE = {"airflow": "Airflow", "pyspark": "PySpark"}


def _installed(module: str) -> bool:
    """A folder of that name, such as ~/airflow, would pass for a package with no origin."""
    spec = find_spec(module)
    return bool(spec and spec.origin)


@click.command()
@with_settings
def up(settings: Settings) -> None:
    """Run the server, with Airflow and local Spark behind it.

    \b
    bus up
    bus up --timezone Europe/Berlin --retention 90d
    """
    if missing := [name for module, name in _PIPELINE.items() if not _installed(module)]:
        raise CannotStartError(
            f"`bus up` needs {' and '.join(missing)}. In bus-core's checkout, run "
            "`pip install '.[pipeline]'`, "
            "or start the server alone with `bus serve`."
        )
    launch = importlib.import_module("bus_core.dags.local.launch")
    with launch.airflow_beside(settings, click.get_current_context().params["config"]) as token:
        importlib.import_module("bus_core.web.server").serve(settings, token)
