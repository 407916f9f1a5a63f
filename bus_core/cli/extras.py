"""What a command needs beyond the base install."""

from importlib.util import find_spec

import click

_MODULES = {"spark": ("PySpark",), "pipeline": ("Airflow", "PySpark")}


def _installed(module: str) -> bool:
    """A folder of that name, such as ~/airflow, would pass for a package with no origin."""
    spec = find_spec(module)
    return bool(spec and spec.origin)


def require_extra(command: str, extra: str, otherwise: str) -> None:
    if missing := [name for name in _MODULES[extra] if not _installed(name.lower())]:
        raise click.ClickException(
            f"`bus {command}` needs {' and '.join(missing)}. Install bus-core with its `{extra}` "
            f"extra; in a checkout, that is `pip install '.[{extra}]'`. {otherwise}"
        )
