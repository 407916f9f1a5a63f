"""Reports, as charts and tables."""

from flask import Response
from msgspec import Struct

from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.errors import NotFoundError

from ... import sight
from ..pages import page, render
from ..report_charts import SQL, chart
from ..results import query_rows

TABLE_ROWS = 100


class ReportQuery(Struct):
    """With nothing set, the latest day of `traffic`, or else of the first report."""

    name: str = ""
    day: str = ""
    measure: str = ""


@page("/ui/reports", "read")
def reports(bus: Bus, caller: Caller, query: ReportQuery) -> Response:
    infos = sight.reports(bus, caller)
    names = sorted({info.name for info in infos}, key=lambda name: (name != "traffic", name))
    if query.name and query.name not in names:
        raise NotFoundError(f"There is no report {query.name!r}.")
    name = query.name or next(iter(names), "")
    days = {str(info.day): info for info in infos if info.name == name}
    made = [day for day, info in days.items() if info.made_time]
    day = query.day or max(made or days, default="")
    shown: dict[str, object] = {"names": names, "name": name, "days": days, "day": day}
    if day not in made and not (made and day == "all"):
        return render("reports.html", **shown, table=None)
    # A day is chosen by its file, so that other days' columns, damage and size do not count.
    rows, chosen = SQL["report_rows"].format(name=name), None if day == "all" else days[day].day
    table = query_rows(bus, rows, "read", TABLE_ROWS, chosen)
    measures = [column.name for column in table.columns if column.numeric]
    measure = query.measure if query.measure in measures else next(iter(measures), None)
    drawn = chart(bus, rows, chosen, table.columns, measure) if measure else None
    return render("reports.html", **shown, table=table, measures=measures, chart=drawn)
