"""Finding damaged files, and dealing with them."""

from collections.abc import Iterator

from flask import request
from msgspec import Struct

from bus_core import wire
from bus_core.bus import Bus
from bus_core.errors import InvalidRequestError
from bus_core.recovery.bodies import DamageList, GivenUp, Verified, Verify

from ..routes import route

_CHUNK = 1 << 20


class DamagedQuery(Struct):
    """`file` is the path of a damaged file, as it is listed."""

    file: str


def _chunks() -> Iterator[bytes]:
    stream, left = request.environ["wsgi.input"], request.content_length or 0
    if not left:
        raise InvalidRequestError("Send the file's bytes as the body, with a Content-Length.")
    while left and (chunk := stream.read(min(left, _CHUNK))):
        left -= len(chunk)
        yield chunk


@route("POST", "/v1/verify", "admin")
def verify(bus: Bus, body: Verify) -> Verified:
    """Reads files and reports through, and lists all that are damaged."""
    return bus.patrol.verify(body.paths)


@route("GET", "/v1/damaged", "admin")
def list_damaged(bus: Bus) -> DamageList:
    """Lists the files and reports that are known to be damaged."""
    return DamageList(bus.patrol.damaged())


@route("PUT", "/v1/damaged", "admin", takes={wire.BYTES: bytes})
def put_back(bus: Bus, query: DamagedQuery) -> None:
    """Replaces a damaged file by the body, if that is a good copy of it."""
    bus.repairs.put_back(query.file, _chunks())


@route("DELETE", "/v1/damaged", "admin")
def give_up(bus: Bus, query: DamagedQuery) -> GivenUp:
    """Deletes a damaged file. Readers then get `gap`, and subscriptions count `missed`."""
    return bus.repairs.give_up(query.file)
