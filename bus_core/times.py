"""Nanosecond times: integers inside, RFC 3339 in JSON."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, ClassVar, Self

from bus_core.codec import Scalar

SECOND = 10**9
# Whole years, clear of the ends of 64 bits, which DuckDB reads as infinities.
EARLIEST_NS, LATEST_NS = -9_214_560_000 * SECOND, 9_214_646_400 * SECOND - 1
OUT_OF_RANGE = "outside the years 1678 to 2261"
# Any date since 1973 is below this in seconds, milliseconds or microseconds, and above it in
# nanoseconds. Earlier times are written as RFC 3339.
LEAST_PLAIN_NS = 10**17

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A space before the offset is a `+` that a query string swallowed.
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d:\d\d)(?:\.(\d+))?([Zz]|[-+ ]\d\d:\d\d)", re.ASCII
)
_INTEGER = re.compile(r"-?\d{1,30}", re.ASCII)


@lru_cache(maxsize=4096)
def _seconds(date: str, time: str, offset: str) -> int:
    leap = time.endswith("60")
    whole = f"{date}T{time[:6]}59" if leap else f"{date}T{time}"
    moment = datetime.fromisoformat(whole + offset.upper().replace(" ", "+"))
    return (moment - _EPOCH) // timedelta(seconds=1) + leap


def parse_time(value: object) -> int:
    """Nanoseconds since 1970, from RFC 3339 or an integer. Raises ValueError."""
    if isinstance(value, str) and (parts := _RFC_3339.fullmatch(value)):
        date, time, fraction, offset = parts.groups("")
        try:
            ns = _seconds(date, time, offset) * SECOND + int(fraction[:9].ljust(9, "0"))
        except ValueError as error:
            raise ValueError(f"{value!r} is not a time: {error}") from None
    elif isinstance(value, int | str) and _INTEGER.fullmatch(str(value)):
        ns = int(value)
        if abs(ns) < LEAST_PLAIN_NS:
            unit = ("seconds", "milliseconds", "microseconds")[(ns >= 10**11) + (ns >= 10**14)]
            raise ValueError(f"{ns} looks like {unit}; send nanoseconds since 1970, or RFC 3339")
    else:
        raise ValueError(
            f"{value!r} is not a time; write RFC 3339 with an offset, like 2027-01-02T03:04:05Z, "
            "or nanoseconds since 1970"
        )
    if not EARLIEST_NS <= ns <= LATEST_NS:
        raise ValueError(f"{value!r} is {OUT_OF_RANGE}")
    return ns


@lru_cache(maxsize=4096)
def _whole_seconds(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19]


def format_time(ns: int) -> str:
    seconds, fraction = divmod(ns, SECOND)
    return f"{_whole_seconds(seconds)}.{fraction:09d}Z"


class Time(int, Scalar):
    """Nanoseconds since 1970. It prints as RFC 3339."""

    __slots__ = ()
    schema: ClassVar[dict[str, Any]] = {
        "type": ["string", "integer"],
        "description": "RFC 3339, or integer nanoseconds since 1970. Written as RFC 3339 in UTC.",
    }

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(parse_time(value))

    def written(self) -> str:
        return format_time(self)

    __str__ = written
