"""Health and status."""

from bus_core.access.caller import Caller
from bus_core.bodies import Health, Status
from bus_core.bus import Bus
from bus_core.errors import NotReadyError

from .. import sight
from ..routes import route


@route("GET", "/healthz", "anyone")
def health(_bus: Bus) -> Health:
    """Answers while the server runs."""
    return Health("ok")


@route("GET", "/readyz", "anyone")
def readiness(bus: Bus) -> Health:
    """Answers 503 while the server cannot take messages and write them to files."""
    if codes := [notice.code for notice in bus.notices() if notice.blocking]:
        raise NotReadyError(f"{', '.join(codes)}; see `bus status`.")
    return Health("ok")


@route("GET", "/v1/status", "token")
def status(bus: Bus, caller: Caller) -> Status:
    """Totals, the present day, and anything that needs attention.

    A token that may not read all topics gets the totals of its own.
    """
    return sight.status(bus, caller)
