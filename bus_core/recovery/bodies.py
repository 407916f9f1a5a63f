"""The JSON bodies of the API for damage and backups, shared by the server and the commands."""

from typing import Annotated

from msgspec import Meta, Struct

from bus_core.times import Time

Sha256 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
SETTINGS_FILE = "bus.toml"
_PART_PATH = r"^(state\.sqlite|bus\.toml|(stores|reports)/[a-z0-9][a-z0-9_.~-]*/[0-9][0-9a-z.-]*)$"


class Damage(Struct, omit_defaults=True):
    """A damaged or missing file. `path` is relative to the store root.

    `sha256` is what a good copy has, if that is known, and `count` how many messages it holds.
    """

    path: str
    cause: str
    sha256: str | None = None
    count: int | None = None


class DamageList(Struct):
    damaged: list[Damage]


class Verify(Struct, forbid_unknown_fields=True):
    """With no `paths`, every file and report is read."""

    paths: list[str] = []


class Verified(Struct):
    """`checked` counts the files that were read."""

    checked: int
    damaged: list[Damage]


class GivenUp(Struct):
    """The messages that went with a file."""

    count: int
    bytes: int


class Part(Struct, frozen=True):
    """One file of a backup, and where it goes in a store root."""

    path: Annotated[str, Meta(pattern=_PART_PATH)]
    sha256: Sha256


class Manifest(Struct):
    """All that a bus held at one moment."""

    format: int
    bus_id: str
    last_seq: int
    time: Time
    parts: list[Part]


class TakeSnapshot(Struct, forbid_unknown_fields=True):
    """`have` lists the checksums of sealed files that the caller does not need again."""

    have: list[Sha256] = []


class SnapshotInfo(Struct):
    id: str
    manifest: Manifest
