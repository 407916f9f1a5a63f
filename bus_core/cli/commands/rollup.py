import importlib
import signal
from datetime import date
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from bus_core.cli import options
from bus_core.cli.connection import with_client
from bus_core.cli.extras import require_extra
from bus_core.cli.output import note
from bus_core.client.blocking import Client
from bus_core.settings import load_settings
from bus_core.units import counted


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if wrong := [pair for pair in given if "=" not in pair]:
        raise click.BadParameter(f"{wrong[0]!r} is not NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in given)


@click.command()
@click.option("--report", "reports", multiple=True, metavar="NAME", help="Only this one. Repeats.")
@options.day_option(
    "--from", "first_day", help="Make the reports again from this day on, even if done."
)
@options.day_option("--until", "last_day", help="Make them again up to this day, included.")
@click.option(
    "--force",
    is_flag=True,
    help="Make them again, even where a partial report would replace a complete one.",
)
@click.option("--no-rotate", is_flag=True, help="Do not seal the open files first.")
@click.option(
    "--forget",
    multiple=True,
    metavar="NAME",
    help="Stop expecting reports of a rollup that you removed. Repeats.",
)
@click.option("--rollup-folder", metavar="DIR", help="A folder of rollups, as Spark SQL files.")
@click.option(
    "--rollup-function",
    "rollup_functions",
    multiple=True,
    metavar="MODULE:FUNCTION",
    help="A rollup in Python. Repeats.",
)
@click.option("--spark-master", metavar="URL", help="Where Spark runs.  [default: local[*]]")
@click.option("--spark-conf", multiple=True, metavar="NAME=VALUE", callback=_pairs, help="Repeats.")
@options.config_option
@with_client
def rollup(
    bus: Client,
    *,
    reports: tuple[str, ...],
    first_day: date | None,
    last_day: date | None,
    force: bool,
    no_rotate: bool,
    forget: tuple[str, ...],
    spark_conf: dict[str, str],
    config: Path | None,
    **flags: Any,
) -> None:
    """Make the pending reports with Spark.

    Unless days are named, it first seals the open files, so the reports count all there is so far.

    \b
    bus rollup
    bus rollup --report traffic --from 2027-01-01 --until 2027-01-31
    """
    if first_day and last_day and first_day > last_day:
        raise click.UsageError(f"--from {first_day} is after --until {last_day}.")
    require_extra("rollup", "spark", "Use `pipeline` in its place if this machine has no Java.")
    settings = load_settings({name: value or None for name, value in flags.items()}, config)
    settings = replace(settings, spark_conf=settings.spark_conf | spark_conf)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that Spark is stopped too.
    pipeline = importlib.import_module("bus_core.spark_jobs.pipeline")
    rotate = not (no_rotate or first_day or last_day)
    request = pipeline.Request(reports, first_day, last_day, force, rotate, forget)
    if failures := pipeline.Pipeline(bus, settings, click.echo, note).run(request):
        raise click.ClickException(f"{counted(failures, 'rollup')} failed.")
