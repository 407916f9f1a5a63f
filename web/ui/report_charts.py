"""Charts of any report, chosen from its columns.

The first column of times is the horizontal axis, the first of text names the lines, and any
column of numbers can be the measure.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

from bus_core.bus import Bus
from bus_core.statements import literal, statements

from .pages import visible
from .results import Heading

SQL = statements("ui")
_LINES, _LEADERS, _POINTS = 5, 8, 5000
_NOT_ADDITIVE = re.compile(r"(^|_)(p\d+|avg|mean|median|min|max|rate|ratio|distinct)(_|$)", re.I)


@dataclass(frozen=True)
class Chart:
    measure: str
    additive: bool
    """Whether rows are added up. If not, the highest is shown."""
    label: str | None
    leaders: list[tuple[str, float]]
    lines: dict[str, object]
    """`labels`, and `data`: the times, then each label's values."""


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def chart(bus: Bus, rows: str, columns: list[Heading], measure: str) -> Chart:
    """`rows` is the query of the rows to chart."""
    times = (c.name for c in columns if re.fullmatch(r"DATE|TIMESTAMP[\w ]*", c.type))
    label = next((column.name for column in columns if column.type == "VARCHAR"), None)
    additive = not _NOT_ADDITIVE.search(measure)
    parts = {
        "rows": rows,
        "time": _quoted(time) if (time := next(times, None)) else "NULL",
        "label": _quoted(label) if label else literal(measure),
        "value": f"{'sum' if additive else 'max'}({_quoted(measure)})",
    }

    def run(statement: str, **more: object) -> list[list[Any]]:
        query = SQL[statement].format(**parts, **more)
        table = bus.sql.run(query, visible=visible(), max_rows=_POINTS).table
        return [column.to_pylist() for column in table.columns]

    names, values = run("report_leaders", most=_LEADERS)
    labels = f"[{', '.join(map(literal, names[:_LINES]))}]::VARCHAR[]"
    seconds, points = (column[::-1] for column in run("report_lines", labels=labels))
    missing = 0 if additive else None
    lines = [
        [value if value is not None and math.isfinite(value) else missing for value in line]
        for line in zip(*points, strict=True)
    ]
    return Chart(
        measure,
        additive,
        label,
        list(zip(names, values, strict=True)),
        {"labels": names[:_LINES], "data": [seconds, *lines]},
    )
