"""What commands print. Users' text reaches a terminal only through `safe`."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from numbers import Number

import click
import msgspec

from bus_core import codec
from bus_core.units import counted, format_size

# Controls, the marks that reorder a line, line separators, and bytes that were not UTF-8.
_ACTIVE = "\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_IN_TEXT = re.compile(f"[\x00-\x1f{_ACTIVE}\ud800-\udfff]")
ACTIVE_IN_JSON = re.compile(f"[{_ACTIVE}]")
_WIDEST_COLUMN = 200


@cache
def _escapes(active: re.Pattern[str], escape: Callable[[str], str]) -> dict[int, str]:
    return {ord(found): escape(found) for found in active.findall("".join(map(chr, range(0xE000))))}


def _escaped(text: str, active: re.Pattern[str], escape: Callable[[str], str]) -> str:
    """`sub` would hold a string for each match, which is a gigabyte for a large payload."""
    return text.translate(_escapes(active, escape)) if active.search(text) else text


def _as_in_python(character: str) -> str:
    return ascii(character)[1:-1]


def _as_in_json(character: str) -> str:
    return f"\\u{ord(character):04x}"


def safe(text: str) -> str:
    """One line that a terminal shows and does not obey: ESC becomes the four characters `\\x1b`."""
    return _escaped(text, _IN_TEXT, _as_in_python)


def safe_json(body: bytes) -> bytes:
    """The same JSON, with escapes for the controls that JSON allows unescaped in a string."""
    if body.isascii() and b"\x7f" not in body:
        return body
    return _escaped(body.decode(), ACTIVE_IN_JSON, _as_in_json).encode()


def write(data: bytes) -> None:
    """To standard output, at once, so that the next program in a pipe does not wait."""
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def drop_output() -> None:
    """After a write has failed, or Python would fail again as it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def note(text: str) -> None:
    """A line for the person, on standard error."""
    print(safe(text), file=sys.stderr, flush=True)  # A progress bar makes room for `print`.


def print_json(value: object) -> None:
    write(safe_json(msgspec.json.format(codec.to_json(value))) + b"\n")


def amount(count: int, size: int) -> str:
    return f"{counted(count)} ({format_size(size)})"


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len  # noqa: PLC0415

    return cell_len(cell)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> None:
    """Aligned columns, never cut short. Numbers, and the columns named in `right`, align right.

    A very long cell runs over, or every other row would be padded to its length.
    """
    rows = list(rows)
    columns = []
    for index, heading in enumerate(headings):
        values = [row[index] for row in rows]
        numeric = heading in right or any(
            isinstance(value, Number) and str(value)[-1].isdigit() for value in values
        )
        cells = [safe("" if value is None else str(value)) for value in (heading, *values)]
        widths = list(map(_width, cells))
        width = max((each for each in widths if each <= _WIDEST_COLUMN), default=0)
        pads = [" " * (width - each) for each in widths]
        pairs = zip(pads, cells, strict=True) if numeric else zip(cells, pads, strict=True)
        columns.append(["".join(pair) for pair in pairs])
    head, *lines = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    click.echo("\n".join([click.style(head, bold=True), *lines]))


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """One name and its value on each line."""
    fields = list(fields)
    width = max(len(name) for name, _ in fields)
    for name, value in fields:
        click.echo(f"{click.style(name.ljust(width), bold=True)}  {safe(str(value))}")
