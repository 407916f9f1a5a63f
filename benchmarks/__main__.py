"""Runs benchmarks, and prints one table."""

import importlib
import os
import pkgutil
import platform
import time

import click

import benchmarks
from benchmarks.results import table
from benchmarks.workloads import CHOSEN, WORKLOADS

MODULES = {
    name: module
    for _, name, _ in pkgutil.iter_modules(benchmarks.__path__)
    if name != "__main__"
    and hasattr(module := importlib.import_module(f"benchmarks.{name}"), "run")
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(sorted(MODULES)))
@click.option("--scale", default=1.0, help="Multiplies sizes and durations, for a quick look.")
@click.option("--alone", is_flag=True, help="Start no peers, for tuning.")
@click.option(
    "--workload",
    "-w",
    "workloads",
    multiple=True,
    type=click.Choice(list(WORKLOADS)),
    help="Only this shape of traffic, where a benchmark has several. Repeats.",
)
def main(names: tuple[str, ...], scale: float, alone: bool, workloads: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all of them. Nothing else should be running."""
    CHOSEN.peers = not alone
    CHOSEN.workloads = [WORKLOADS[name] for name in workloads or WORKLOADS]
    rows = []
    for name in names or MODULES:
        began = time.monotonic()
        found = MODULES[name].run(scale)
        click.echo(f"{name}, in {time.monotonic() - began:.0f} s:\n{table(found)}\n", err=True)
        rows += found
    click.echo(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n"
    )
    click.echo(table(rows))


if __name__ == "__main__":
    main()
