"""Times as files spell them. One that could be read two ways is refused. No I/O."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache

from bus_core.days import parse_offset
from bus_core.times import LATEST_NS, SECOND, parse_time
from bus_core.transfer.options import TimeStyle

_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,20})?([eE]\+?\d\d?)?", re.ASCII)
_SPELLED = re.compile(
    r"(?P<date>.{6,40}?)"
    r"(?:(?:T|,? +|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?"
    r"\s*(?P<half>[AP]M)?\s*(?:(?P<utc>Z|UTC|GMT)|(?:UTC|GMT)?(?P<offset>[-+]\d\d?(?::?\d\d)?))?)?",
    re.IGNORECASE,
)
_SEPARATORS = re.compile(r"[-/.,\s]+")
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y")
_ORDERED = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "mdy": ("%m %d %Y", "%m %d %y", "%b %d %y"),
    "ymd": ("%y %m %d", "%y %b %d"),
}
_EXCEL_EPOCH = datetime.fromisoformat("1899-12-30")
_UNKNOWN = "is not a time in a known spelling; give its pattern with --time-format"


@lru_cache(maxsize=4096)
def _date(text: str, order: str | None) -> date:
    words = _SEPARATORS.sub(" ", text).strip()
    readings: dict[date, str] = {}
    for name, patterns in {"": _PLAIN, **_ORDERED}.items():
        for pattern in patterns if order is None or name in ("", order) else ():
            with suppress(ValueError):
                readings.setdefault(datetime.strptime(words, pattern).date(), name)  # noqa: DTZ007
    if len(readings) > 1:
        ways = " or ".join(f"--date-order {name} for {day}" for day, name in readings.items())
        raise ValueError(f"can be read in more than one way; give {ways}")
    if not readings:
        raise ValueError(f"is not a date in the order {order}" if order else _UNKNOWN)
    return next(iter(readings))


def _instant(moment: datetime, zone: tzinfo | None) -> int:
    if not moment.tzinfo:
        if not zone:
            raise ValueError("has no UTC offset; give --timezone, like UTC or Europe/Berlin")
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise ValueError(f"comes twice or never in {zone}, as clocks change; add its offset")
    return int(moment.replace(microsecond=0).timestamp()) * SECOND + moment.microsecond * 1000


def _spelled(text: str, style: TimeStyle) -> int:
    if not (parts := _SPELLED.fullmatch(text)):
        raise ValueError(_UNKNOWN)
    day = _date(parts["date"], style.date_order)
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    if hour > (12 if parts["half"] else 23) or minute > 59 or second > 59:
        raise ValueError("is not a time of day")
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    zone = parse_offset(parts["offset"] or "Z") if parts["offset"] or parts["utc"] else None
    whole = _instant(datetime.combine(day, time(hour, minute, second), zone), style.timezone)
    return whole + int((parts["part"] or "")[:9].ljust(9, "0"))


def _counted(number: Decimal, style: TimeStyle) -> int:
    if style.time_format == "excel":
        # Its days carry no more than milliseconds.
        since = timedelta(milliseconds=round(number * 86_400_000))
        return _instant(_EXCEL_EPOCH + since, style.timezone)
    if style.time_format:
        return int(number * _UNITS[style.time_format])
    for unit in _UNITS.values():
        if 10**18 <= number * unit < 4 * 10**18:  # From 2001 to 2096, where one unit fits at most.
            return int(number * unit)
    raise ValueError(
        "is a number in no plain unit; give --time-format s, ms, us, ns, excel or a pattern"
    )


def _read(text: str, style: TimeStyle) -> int:
    pattern = style.time_format
    if pattern and pattern not in (*_UNITS, "excel"):
        try:
            moment = datetime.strptime(text, pattern)  # noqa: DTZ007
        except (ValueError, re.error):
            raise ValueError(f"does not fit --time-format {pattern}") from None
        if not re.search("%[YyGcx]", pattern):
            raise ValueError("has no year")
        return _instant(moment, style.timezone)
    if _NUMBER.fullmatch(text):
        if "E+" in text:
            raise ValueError("was rounded by a spreadsheet; save the column as whole numbers")
        return _counted(Decimal(text), style)
    try:
        return parse_time(text)
    except ValueError:
        return _spelled(text, style)


def read_time(text: str, style: TimeStyle) -> int:
    """Nanoseconds since 1970. Raises ValueError, naming the option that would settle it."""
    try:
        if abs(ns := _read(text.strip(), style)) <= LATEST_NS:
            return ns
    except OverflowError:
        pass
    except ValueError as error:
        raise ValueError(f"{text[:80]!r} {error}") from None
    raise ValueError(f"{text[:80]!r} is outside the years 1678 to 2261")
