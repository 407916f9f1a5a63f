"""The SQL console."""

import time

from flask import Response
from msgspec import Struct

from bus_core.bus import Bus
from bus_core.statements import statements

from ..pages import page, render, visible
from ..results import query_rows


class SqlQuery(Struct):
    sql: str = ""


@page("/ui/sql", "sql")
def sql(bus: Bus, query: SqlQuery) -> Response:
    """A link fills the editor, and does not run the query."""
    tables, examples = bus.sql.schema(visible("sql")), statements("ui_examples")
    return render("sql.html", sql=query.sql, tables=tables, examples=examples)


@page("/ui/sql/result", "sql", linkable=False)
def sql_result(bus: Bus, query: SqlQuery) -> Response:
    began = time.monotonic()
    table = query_rows(bus, query.sql, "sql")
    return render("parts/result.html", sql=query.sql, table=table, seconds=time.monotonic() - began)
