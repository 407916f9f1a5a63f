"""A run of a file's records, whatever its format. No I/O."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from bus_core.errors import BusError, InvalidRequestError

MAX_RECORD = 64 << 20
BLOCK = 2 << 20
"""About how many bytes are read, and then published, at a time."""
MAX_RECORDS = 20_000
NOT_UTF_8 = "it is not UTF-8; name the file's encoding, like --encoding cp1252 or --encoding utf-16"
_POSITION = re.compile(r"^The message at position \d+ \(from 0\)[,:] | Nothing was stored\.$")


@dataclass(slots=True)
class Records:
    values: list[bytes] = field(default_factory=list)
    """JSON that has not been checked yet, or plain lines."""
    places: Sequence[int] = ()
    """The line on which each begins or, in Parquet, its row."""
    faults: dict[int, str] = field(default_factory=dict)
    """By place, why a record could not be read. It still counts, so that a fix moves no other."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Records":
        return Records(self.values[rows], self.places[rows], self.faults)

    def __add__(self, more: "Records") -> "Records":
        places = [*self.places, *more.places]
        return Records(self.values + more.values, places, self.faults | more.faults)


def sparing(runs: Iterable[Records], shared: Iterable[str]) -> Iterator[Records]:
    """In runs so short that each record can have a copy of the `shared` texts."""
    most = max(BLOCK // max(sum(len(text.encode(errors="replace")) for text in shared), 1), 1)
    return (run[start : start + most] for run in runs for start in range(0, len(run), most))


def bad_line(line: int, cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"Line {line}: {cause.rstrip('.')}.")


def not_json(cause: str, rest: str) -> str:
    """`rest` is the text from the fault on."""
    near = rest.partition("\n")[0].rstrip()[:20]
    return f"it is not JSON: {cause} at {repr(near) if near else 'the end'}"


def cause_of(error: BusError) -> str:
    """Without the message's position in its batch, which means nothing in a file."""
    return _POSITION.sub("", error.detail)


def gather(rows: Iterable[tuple[int, bytes, str | None]]) -> Iterator[Records]:
    """From each record's place, value and fault."""
    values, places, faults, size = [], [], {}, 0
    for place, value, fault in rows:
        values.append(value)
        places.append(place)
        if fault:
            faults[place] = fault
        if (size := size + len(value)) >= BLOCK or len(values) == MAX_RECORDS:
            yield Records(values, places, faults)
            values, places, faults, size = [], [], {}, 0
    if values:
        yield Records(values, places, faults)
