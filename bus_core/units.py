"""Durations, sizes and counts, as people write them."""

import re
from fractions import Fraction
from typing import Any, ClassVar, Self

from bus_core.codec import Scalar

_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hour hours", 3600),
        ("d day days", 86_400),
        ("w week weeks", 7 * 86_400),
        ("y year years", 365 * 86_400),
    )
    for name in names.split()
}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_AMOUNT = re.compile(r"\s*(\d{1,20}(?:\.\d+)?)\s*([a-z]*)\s*", re.ASCII)
_AMOUNTS = re.compile(r"(?:\s*\d{1,20}(?:\.\d+)?\s*[a-z]+)+\s*", re.ASCII)
_LONGEST = 200 * _SECONDS["y"]


class Duration(float, Scalar):
    """Seconds."""

    __slots__ = ()
    schema: ClassVar[dict[str, Any]] = {
        "type": ["number", "string"],
        "description": "Seconds, or a number with a unit: 500ms, 30s, 15min, 12h, 7d.",
    }

    @classmethod
    def parse(cls, value: object) -> Self:
        try:
            seconds = float(str(value))
        except ValueError:
            amounts = (
                _AMOUNT.findall(text) if _AMOUNTS.fullmatch(text := str(value).lower()) else []
            )
            if not amounts or any(unit not in _SECONDS for _, unit in amounts):
                raise ValueError(
                    f"{value!r} is not a duration; write seconds, or 500ms, 30s, 15min, 12h, 7d"
                ) from None
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in amounts)
        if not 0 <= seconds <= _LONGEST:
            raise ValueError(f"{value!r} is not a duration between 0 and 200 years")
        return cls(seconds)

    def written(self) -> float:
        return int(self) if self.is_integer() else float(self)

    @property
    def ns(self) -> int:
        return round(self * 1e9)


class Age(Duration):
    """How long messages are kept. A wrong guess would delete data, so a bare `m` is refused."""

    __slots__ = ()

    @classmethod
    def parse(cls, value: object) -> Self:
        if any(unit == "m" for _, unit in _AMOUNT.findall(str(value).lower()[:100])):
            raise ValueError(f"{value!r} could be minutes or months; write `min`, or days as `d`")
        age = super().parse(value)
        if not age:
            raise ValueError(
                "an age of 0 keeps nothing; to prune everything write 1ms, and to keep everything "
                "leave the retention unset"
            )
        return age


class Size(int, Scalar):
    """Bytes."""

    __slots__ = ()
    schema: ClassVar[dict[str, Any]] = {
        "type": ["integer", "string"],
        "description": "Bytes, or a number with a unit: 512KiB, 64MiB, 1GB.",
    }

    @classmethod
    def parse(cls, value: object) -> Self:
        amount = _AMOUNT.fullmatch(str(value).lower())
        if not amount or amount[2] not in _BYTES:
            raise ValueError(f"{value!r} is not a size; write bytes, or 512KiB, 64MiB, 1GB")
        return cls(min(int(Fraction(amount[1][:50]) * _BYTES[amount[2]]), 2**62))

    def written(self) -> int:
        return int(self)


def format_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    number = f"{size / 1024**power:.1f}".removesuffix(".0")
    return f"{number} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def format_duration(seconds: float) -> str:
    unit = next((unit for unit in ("d", "h", "min") if seconds >= 2 * _SECONDS[unit]), "s")
    return f"{seconds / _SECONDS[unit]:.1f}".removesuffix(".0") + f" {unit}"


def counted(count: int, noun: str = "message") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
