"""Runs benchmarks, and prints one table."""

import importlib
import os
import pkgutil
import platform

import click

import benchmarks
from benchmarks.results import table

MODULES = {
    name: module
    for _, name, _ in pkgutil.iter_modules(benchmarks.__path__)
    if name != "__main__"
    and hasattr(module := importlib.import_module(f"benchmarks.{name}"), "run")
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(sorted(MODULES)))
@click.option("--scale", default=1.0, help="Multiplies sizes and durations, for a quick look.")
def main(names: tuple[str, ...], scale: float) -> None:
    """Run the named benchmarks, or all of them. Nothing else should be running."""
    rows = []
    for name in names or MODULES:
        found = MODULES[name].run(scale)
        click.echo(f"{name}:\n{table(found)}\n", err=True)
        rows += found
    click.echo(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n"
    )
    click.echo(table(rows))


if __name__ == "__main__":
    main()
