"""Day boundaries. No I/O.

Days only move forward, and a day that has begun keeps its end: a changed offset applies from the
next boundary.
"""

import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from bus_core.times import SECOND

_OFFSET = re.compile(r"(?:UTC)?([-+]?)(\d\d?)(?::?([0-5]\d))?", re.ASCII)


class Day(NamedTuple):
    date: date
    end_ns: int


def parse_offset(text: str) -> timezone:
    parts = _OFFSET.fullmatch("0" if text in ("Z", "UTC") else text)
    if not parts or int(parts[2]) > 14:
        raise ValueError(f"{text!r} is not a UTC offset; write one like +05:30 or -03:00")
    offset = timedelta(hours=int(parts[2]), minutes=int(parts[3] or 0))
    return timezone(-offset if parts[1] == "-" else offset)


def parse_timezone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write one like Europe/Berlin") from None


def zone_name(zone: tzinfo) -> str:
    """`+05:30` or `Europe/Berlin`, which Spark, Airflow and `parse_zone` all take."""
    return zone.key if isinstance(zone, ZoneInfo) else datetime.now(zone).isoformat()[-6:]


def parse_zone(name: str) -> tzinfo:
    return parse_offset(name) if name.startswith(("+", "-")) else parse_timezone(name)


def day_at(ns: int, zone: tzinfo, latest: Day | None = None) -> Day:
    """The day that `ns` falls in, given the latest day that has begun."""
    if latest and ns < latest.end_ns:
        return latest
    day = datetime.fromtimestamp(ns // SECOND, zone).date()
    if latest:
        day = max(day, latest.date + timedelta(days=1))
    end = datetime.combine(day + timedelta(days=1), time(), zone)
    return Day(day, int(end.timestamp()) * SECOND)
