"""SQL."""

from flask import Response, request

from bus_core import wire
from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.query.bodies import CSV, Answer, Query, TableList

from ..flight import transfer
from ..incoming import accepted
from ..outgoing import as_download, reply
from ..routes import route

_FORMATS: dict[str, object] = {wire.JSON: Answer, CSV: str, wire.ARROW: bytes}


@route("POST", "/v1/sql", "sql", gives=_FORMATS)
def run_query(bus: Bus, caller: Caller, body: Query) -> Response:
    """Runs one read-only query over `messages`, `system_messages` and `reports.<name>`.

    `Accept` selects JSON, CSV or Arrow. The header `Bus-Truncated` says whether the result was cut.
    """
    form = accepted(request.environ, tuple(_FORMATS))
    result = bus.sql.run(body.sql, visible=caller.topics("sql"), max_rows=body.max_rows, form=form)
    bus.tokens.confirm()
    transfer(request.environ).afford(result.body)
    headers = [("Bus-Truncated", str(result.truncated).lower())]
    if form == CSV:
        return reply(result.body, f"{CSV}; charset=utf-8", headers + as_download("result.csv"))
    return reply(result.body, form, headers)


@route("GET", "/v1/sql/tables", "sql")
def list_tables(bus: Bus, caller: Caller) -> TableList:
    """Lists the tables that a query can read, with their columns."""
    return TableList(bus.sql.schema(caller.topics("sql")))
