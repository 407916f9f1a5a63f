"""The SQL console."""

import time
from datetime import date

from flask import Response
from msgspec import Struct

from bus_core.bus import Bus
from bus_core.errors import NotFoundError
from bus_core.query.bodies import Table
from bus_core.statements import statements

from ..pages import page, render, visible
from ..report_charts import SQL
from ..results import query_rows


class SqlQuery(Struct):
    sql: str = ""


class ConsoleQuery(SqlQuery):
    """`report`, and perhaps its `day`, stand for the query of those rows."""

    report: str = ""
    day: date | None = None


def _report_query(tables: list[Table], name: str, day: date | None) -> str:
    if not (table := next((each for each in tables if each.name == f"reports.{name}"), None)):
        raise NotFoundError(f"There is no report {name!r}.")
    rows = SQL["report_rows"].format(name=name)
    # The last column is the file's day, whatever the report's own columns are called.
    return f"{rows} WHERE {table.columns[-1].name} = '{day}'" if day and table.columns else rows


@page("/ui/sql", "sql")
def sql(bus: Bus, query: ConsoleQuery) -> Response:
    """A link fills the editor, and does not run the query."""
    tables, examples = bus.sql.schema(visible("sql")), statements("ui_examples")
    text = _report_query(tables, query.report, query.day) if query.report else query.sql
    return render("sql.html", sql=text, tables=tables, examples=examples)


@page("/ui/sql/result", "sql", linkable=False)
def sql_result(bus: Bus, query: SqlQuery) -> Response:
    began = time.monotonic()
    table = query_rows(bus, query.sql, "sql")
    return render("parts/result.html", sql=query.sql, table=table, seconds=time.monotonic() - began)
