"""The JSON bodies of the reports' API, shared by the server and the client."""

from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct

from bus_core.errors import InvalidRequestError
from bus_core.patterns import Patterns, is_system
from bus_core.times import Time

REPORT_NAME = r"^[a-z][a-z0-9_]{0,62}$"


def check_topics(topics: Iterable[str]) -> None:
    for text in Patterns.parse(topics).texts():
        if is_system(text):
            raise InvalidRequestError(
                f"A rollup cannot read {text!r}: the server's own topics take no part in reports. "
                "Query `system_messages` with SQL."
            )


class RollupInfo(Struct, frozen=True, forbid_unknown_fields=True):
    """A job that makes a report. `code` changes when its result could; unset, any code will do."""

    name: Annotated[str, Meta(pattern=REPORT_NAME)]
    code: str | None = None
    topics: tuple[str, ...] = ("*",)


class RollupList(Struct, forbid_unknown_fields=True):
    rollups: list[RollupInfo]


class ReportInfo(Struct):
    """One day of a report.

    `files` counts the sealed files that it would be made from now, and `inputs` is a digest of
    them and of its rollup's topics. `thinned` says that retention has removed messages of those
    topics from that day. `rows` and `made_time` are set if there is a report to download, even a
    pending one. `erased` says that it may count messages that have been erased since, and
    `needs_force` that it is complete where a new one would be partial.
    """

    name: str
    day: date
    state: Literal["done", "partial", "pending"]
    inputs: str
    files: int = 0
    thinned: bool = False
    rows: int | None = None
    made_time: Time | None = None
    erased: bool = False
    needs_force: bool = False


class ReportList(Struct):
    reports: list[ReportInfo]
