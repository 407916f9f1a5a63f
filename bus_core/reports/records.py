"""Where a report is kept: its file under the store root, and its row in the state."""

import re
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path

from bus_core import codec
from bus_core.log.state import Change
from bus_core.patterns import Patterns
from bus_core.reports.bodies import REPORT_NAME
from bus_core.reports.provenance import Made
from bus_core.statements import statements

SQL = statements("reports")


def report_path(name: str, day: date) -> str:
    """Relative to the store root."""
    return f"reports/{name}/{day}.parquet"


def report_at(root: Path, path: Path) -> tuple[str, date] | None:
    """The name and day of the report that would have this path, if any would."""
    with suppress(ValueError):
        name, day = path.parent.name, date.fromisoformat(path.stem)
        if re.fullmatch(REPORT_NAME, name) and path == root / report_path(name, day):
            return name, day
    return None


def load_reports(read: Callable[[str], sqlite3.Cursor]) -> dict[tuple[str, date], Made]:
    return {
        (name, date.fromisoformat(day)): Made(
            inputs=inputs,
            code=code,
            partial=bool(partial),
            rows=rows,
            made_ns=made_ns,
            topics=Patterns.parse(codec.from_json(topics, list[str])),
            sha256=sha256,
            reach=codec.from_json(reach, dict[str, int]),
        )
        for name, day, inputs, code, partial, rows, made_ns, topics, sha256, reach in read(
            SQL["reports"]
        )
    }


def saving_report(name: str, day: date, made: Made) -> Change:
    row = made._asdict() | {
        "name": name,
        "day": day.isoformat(),
        "topics": codec.to_json(made.topics.texts()),
        "reach": codec.to_json(made.reach),
    }
    return lambda connection: connection.execute(SQL["save_report"], row)
