"""How numbers, times and table cells are written. These are the templates' filters. No I/O."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

from markupsafe import Markup

from bus_core.times import format_time
from bus_core.units import counted, format_duration, format_size

from .payloads import preview

_TIME_LENGTHS = {"s": 19, "ms": 23, "us": 26, "ns": 29}


def number(value: int) -> str:
    return f"{value:,}"


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def moment(ns: int, precision: str = "s") -> Markup:
    """In UTC. The browser rewrites it for a reader who chose local time."""
    written = format_time(ns)
    shown = written[: _TIME_LENGTHS[precision]].replace("T", " ")
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(written, shown)


def sparkline(values: Sequence[float]) -> str:
    """The points of a line in a box of 100 by 24, with zero at the bottom."""
    top, step = max(values) or 1, 100 / max(len(values) - 1, 1)
    return " ".join(f"{i * step:.1f},{23 - 22 * value / top:.1f}" for i, value in enumerate(values))


FILTERS: dict[str, Callable[..., Any]] = {
    "number": number,
    "counted": counted,
    "clip": clip,
    "moment": moment,
    "sparkline": sparkline,
    "shell": shlex.quote,
    "size": format_size,
    "duration": format_duration,
    "preview": preview,
}
