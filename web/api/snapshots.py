"""Snapshots, from which `bus backup` copies."""

from flask import Response

from bus_core import wire
from bus_core.bus import Bus
from bus_core.recovery.bodies import Sha256, SnapshotInfo, TakeSnapshot

from ..outgoing import download
from ..routes import route


@route("POST", "/v1/snapshots", "admin")
def take_snapshot(bus: Bus, body: TakeSnapshot) -> SnapshotInfo:
    """Holds the whole bus as it is now, until that is dropped or has been idle for an hour."""
    return bus.snapshots.take(set(body.have))


@route("GET", "/v1/snapshots/<snapshot>/<sha256>", "admin", gives={wire.BYTES: bytes})
def download_part(bus: Bus, snapshot: str, sha256: Sha256) -> Response:
    """Downloads one part of a snapshot."""
    return download(bus.snapshots.part(snapshot, sha256), sha256)


@route("DELETE", "/v1/snapshots/<snapshot>", "admin")
def drop_snapshot(bus: Bus, snapshot: str) -> None:
    """Frees a snapshot's disk space. It can be repeated."""
    bus.snapshots.drop(snapshot)
