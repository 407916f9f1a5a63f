"""Loads the SQL that the `sql` folder holds."""

import re
from functools import cache
from importlib.resources import files

FOLDER = files("bus_core.sql")
_NAME = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)


@cache
def statements(file: str) -> dict[str, str]:
    """The statements of `sql/<file>.sql`, each opened by a `-- name:` line."""
    _, *parts = _NAME.split((FOLDER / f"{file}.sql").read_text(encoding="utf-8"))
    return dict(zip(parts[::2], (text.strip() for text in parts[1::2]), strict=True))


def migrations() -> list[str]:
    """The script that leads to each version of the state, from version 1."""
    return [
        "\n".join(part.read_text(encoding="utf-8") for part in sorted(version.iterdir(), key=str))
        for version in sorted((FOLDER / "migrations").iterdir(), key=str)
    ]


def literal(text: object) -> str:
    """Quotes text for the places where SQL takes no parameter, such as ATTACH."""
    return "'" + str(text).replace("'", "''") + "'"
