"""The API for damage and backups, as calls that any client can send. No I/O."""

from types import NoneType
from typing import cast

from bus_core import wire
from bus_core.client.calls import SLOW
from bus_core.client.protocol import Call, json_call
from bus_core.recovery.bodies import (
    Damage,
    DamageList,
    GivenUp,
    SnapshotInfo,
    TakeSnapshot,
    Verified,
    Verify,
)


def damaged() -> Call[list[Damage]]:
    return json_call("GET", "/v1/damaged", DamageList).then(lambda found: found.damaged)


def verify(*paths: str) -> Call[Verified]:
    return json_call("POST", "/v1/verify", Verified, Verify(list(paths)), 24 * SLOW)


def put_back(path: str, content: memoryview) -> Call[None]:
    call = json_call("PUT", "/v1/damaged", NoneType, wait=SLOW, file=path)
    call.body, call.headers = cast(bytes, content), {"Content-Type": wire.BYTES}
    return call


def give_up(path: str) -> Call[GivenUp]:
    return json_call("DELETE", "/v1/damaged", GivenUp, wait=SLOW, file=path)


def take_snapshot(have: list[str]) -> Call[SnapshotInfo]:
    return json_call("POST", "/v1/snapshots", SnapshotInfo, TakeSnapshot(have), SLOW)


def snapshot_part(snapshot: str, sha256: str) -> Call[bool]:
    return Call("GET", f"/v1/snapshots/{snapshot}/{sha256}", bool)


def drop_snapshot(snapshot: str) -> Call[None]:
    return json_call("DELETE", f"/v1/snapshots/{snapshot}", NoneType, wait=SLOW)
