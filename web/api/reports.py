"""Reports, and the rollups that make them."""

from datetime import date

from flask import Response, request
from msgspec import Struct

from bus_core import wire
from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.reports.bodies import ReportInfo, ReportList, RollupList

from .. import sight
from ..incoming import read_body
from ..outgoing import download
from ..routes import route


class ReportQuery(Struct):
    inputs: str | None = None
    code: str | None = None
    force: bool = False


@route("GET", "/v1/reports", "read")
def list_reports(bus: Bus, caller: Caller) -> ReportList:
    """Lists each report's days, and whether they are done, partial or pending."""
    return ReportList(sight.reports(bus, caller))


@route("PUT", "/v1/reports/<name>/<day>", "pipeline", takes={wire.PARQUET: bytes})
def put_report(bus: Bus, query: ReportQuery, name: str, day: date) -> ReportInfo:
    """Replaces a day's report, atomically."""
    parquet = read_body(request.environ, bus.settings.max_request_size)
    return bus.reports.put(
        name, day, parquet, inputs=query.inputs, code=query.code, force=query.force
    )


@route("GET", "/v1/reports/<name>/<day>", "read", gives={wire.PARQUET: bytes})
def download_report(bus: Bus, caller: Caller, name: str, day: date) -> Response:
    """Downloads a day's report."""
    bus.reports.examine(name, day)  # First, since the report may be replaced while it waits.
    sight.require_report(bus, caller, name, day)
    bus.reports.check(name, day)
    return download(bus.reports.find(name, day), f"{name}.{day}.parquet", wire.PARQUET)


@route("DELETE", "/v1/reports/<name>/<day>", "pipeline")
def delete_report(bus: Bus, name: str, day: date) -> None:
    """Deletes a day's report."""
    bus.reports.delete(name, day)


@route("GET", "/v1/rollups", "read")
def list_rollups(bus: Bus, caller: Caller) -> RollupList:
    """Lists the rollups that the pipeline last declared."""
    return RollupList(sight.rollups(bus, caller))


@route("PUT", "/v1/rollups", "pipeline")
def declare_rollups(bus: Bus, body: RollupList) -> RollupList:
    """Declares all the rollups and their present code, which decide what is pending."""
    bus.reports.declare(body.rollups)
    return RollupList(list(bus.reports.rollups.values()))
