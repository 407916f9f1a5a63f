"""Charts of any report, chosen from its columns.

The first column of times is the horizontal axis, the first of text names the lines, and any
column of numbers can be the measure.
"""

import re
from dataclasses import dataclass
from datetime import date

from bus_core.bus import Bus
from bus_core.statements import literal, statements

from .pages import visible
from .results import Heading

SQL = statements("ui")
_LINES, _BARS, _TIMES = 5, 8, 5000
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


def chart(bus: Bus, rows: str, day: date | None, columns: list[Heading], measure: str) -> Chart:
    """`rows` is the query of the rows to chart."""
    times = (c.name for c in columns if re.fullmatch(r"DATE|TIMESTAMP[\w ]*", c.type))
    label = next((column.name for column in columns if column.type == "VARCHAR"), None)
    additive = not _NOT_ADDITIVE.search(measure)
    query = SQL["report_chart"].format(
        rows=rows,
        time=_quoted(time) if (time := next(times, None)) else "NULL",
        label=_quoted(label) if label else literal(measure),
        measure=_quoted(measure),
        combine="sum" if additive else "max",
        bars=_BARS,
        lines=_LINES,
        times=_TIMES,
    )
    result = bus.sql.run(query, visible=visible(), report_day=day)
    [found] = result.table.to_pylist(maps_as_pydicts="strict")
    leaders = [(each["label"], each["value"]) for each in found["leaders"] or ()]
    labels, points = [name for name, _ in leaders[:_LINES]], found["points"] or ()
    missing = 0 if additive else None
    lines = [[point["by_label"].get(name, missing) for point in points] for name in labels]
    data = [[point["time"] for point in points], *lines]
    return Chart(measure, additive, label, leaders, {"labels": labels, "data": data})
