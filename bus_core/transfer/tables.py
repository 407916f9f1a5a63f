"""CSV as people save it. Each row becomes a JSON object of its cells' exact text. No I/O."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import NamedTuple

import msgspec

from bus_core.errors import InvalidRequestError
from bus_core.transfer.options import Layout
from bus_core.transfer.records import MAX_RECORD, NOT_UTF_8, Records, bad_line, gather

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_SEP_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[-+\d.,/: TZ]*")
_NAME = re.compile(r"[^\W\d][\w .-]{0,40}")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_SETTLE = "give the header's line with --header-line, or names with --columns if there is none"
_DROP_OR_KEEP = "--skip-bad drops it, and --header-line keeps every row"
_UNIT = re.compile(r"[(\[].*[)\]]|\D{1,8}")
_encode = msgspec.json.Encoder().encode


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def height(self) -> int:
        return 1 + sum(cell.count("\n") for cell in self.cells)


def _text_lines(block: bytes) -> io.StringIO:
    return io.StringIO(block.decode(errors="surrogateescape"), newline="")


def _rows(lines: Iterable[str], delimiter: str, first: int, *, spaced: bool) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = first
    try:
        for cells in reader:
            yield _Row(line, cells)
            line = first + reader.line_num
    except csv.Error as error:
        cause = f'its quotes do not pair up ({error}); a quote inside a cell is written ""'
        raise bad_line(line, cause) from None


def _sample(lines: list[str], delimiter: str, first: int = 1) -> list[_Row]:
    """The rows that are not empty, up to the first that cannot be read."""
    rows: list[_Row] = []
    with suppress(InvalidRequestError):
        rows.extend(row for row in _rows(lines, delimiter, first, spaced=True) if row.filled)
    return rows


def _usual(widths: Iterable[int]) -> int:
    return max(((times, width) for width, times in Counter(widths).items()), default=(0, 0))[1]


def _opening(lines: list[str], delimiter: str) -> list[_Row]:
    """As `_sample`, with a last row too if the lines end inside its quotes."""
    return _sample([*lines, '"'], delimiter)


def _fitting(rows: list[_Row], width: int) -> list[_Row]:
    """The last row of an opening may have been cut short."""
    cut = rows[-1] if rows[-1].height > 1 and len(rows[-1].cells) < width else None
    return [row for row in rows if len(row.cells) == width or row is cut]


def _delimiter(lines: list[str]) -> str:
    """The one that cuts most lines evenly. Text holds tabs least often, so they win a tie.

    It counts lines, since a wrong one makes a row of each line of a quoted cell.
    """

    def fit(delimiter: str) -> tuple[bool, int, bool, int]:
        rows = _opening(lines, delimiter)
        if not (usual := _usual(len(row.cells) for row in rows if len(row.cells) > 1)):
            return False, 0, False, 0
        even, all_ = (sum(row.height for row in some) for some in (_fitting(rows, usual), rows))
        return True, 2 * even - all_, delimiter == "\t", usual

    return max(_DELIMITERS, key=fit)


def looks_like_table(head: bytes) -> bool:
    lines = list(islice(_text_lines(head), 20))
    rows = _opening(lines, _delimiter(lines))
    return (
        len(rows) > 1
        and len(rows[0].cells) > 1
        and _fitting(rows, len(rows[0].cells)) == rows
        and all(map(_NAME.fullmatch, rows[0].filled))
    )


def _header_line(rows: list[_Row]) -> int:
    """Titles and notes may stand above the header. Where it is not plain which is which, ask."""

    def width(row: _Row) -> int:
        # A table's corner is often left empty.
        corner = not row.cells[0].strip() and len(row.filled) >= min(len(row.cells) - 1, 2)
        return len(row.filled) + corner

    usual = _usual(map(width, rows))
    index = next(index for index, row in enumerate(rows) if width(row) >= usual)
    header, above = rows[index], rows[:index]
    spaced_off = above and above[-1].line < header.line - 1
    # A lone cell could also be the header of one column whose text holds the separator.
    numbers_below = any(_NUMBER_OR_DATE.fullmatch(c) for row in rows[index:] for c in row.filled)
    titles = all(len(row.filled) == 1 and (numbers_below or len(row.cells) > 1) for row in above)
    if not (spaced_off or titles):
        raise bad_line(above[-1].line, f"it does not name every column below it; {_SETTLE}")
    if value := next(filter(_NUMBER_OR_DATE.fullmatch, header.filled), None):
        raise bad_line(header.line, f"{value!r} looks like data, not a column's name; {_SETTLE}")
    return header.line


def _names(header: _Row) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while names and not names[-1]:
        names.pop()
    if not names:
        raise bad_line(header.line, f"it names no columns; {_SETTLE}")
    names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    try:
        _encode(names)
    except UnicodeEncodeError:
        raise bad_line(header.line, NOT_UTF_8) from None
    [(name, times)] = Counter(names).most_common(1)
    if times > 1:
        raise bad_line(header.line, f"{times} columns are named {name!r}; rename one, or {_SETTLE}")
    return names


def _gives_units(row: _Row, following: _Row) -> bool:
    """Whether it has gaps where the next row has none, and short words over numbers alone."""
    pairs = [(a.strip(), b.strip()) for a, b in zip(row.cells, following.cells, strict=False)]
    return any(below and not cell for cell, below in pairs) and all(
        _UNIT.fullmatch(cell) and _NUMBER_OR_DATE.fullmatch(below) for cell, below in pairs if cell
    )


def _objects(
    rows: Iterable[_Row], names: list[str], *, guessing: bool
) -> Iterator[tuple[int, bytes, str | None]]:
    width = len(names)
    filled = (row for row in rows if "".join(row.cells).strip())
    for index, (row, following) in enumerate(pairwise(chain(filled, [None]))):
        assert row
        line, cells = row
        fault = None
        if len(cells) < width or (len(cells) > width and "".join(cells[width:]).strip()):
            fault = f"the header has {width} cells, and it has {len(cells)}"
        elif not index and guessing and following and _gives_units(row, following):
            fault = f"it looks like a row of units; {_DROP_OR_KEEP}"
        elif not following and guessing and "" in cells and _TOTAL.fullmatch(row.filled[0]):
            fault = f"it looks like a row of totals; {_DROP_OR_KEEP}"
        try:
            yield line, _encode(dict(zip(names, cells, strict=False))), fault
        except UnicodeEncodeError:
            yield line, b"", NOT_UTF_8


def csv_records(
    blocks: Iterable[bytes], layout: Layout, note: Callable[[str], None]
) -> Iterator[Records]:
    """`blocks` hold whole lines."""
    csv.field_size_limit(MAX_RECORD)
    first = layout.header_line or 1
    lines = islice(chain.from_iterable(map(_text_lines, blocks)), first - 1, None)
    head, delimiter = list(islice(lines, _SAMPLE_LINES)), layout.delimiter
    if head and (told := _SEP_LINE.fullmatch(head[0])):
        head, first, delimiter = head[1:], first + 1, delimiter or told[1]
    delimiter = delimiter or _delimiter(head)
    guessing = not (layout.header_line or layout.columns)
    sample = _sample(head, delimiter, first)
    if guessing and sample:
        header_line = _header_line(sample)
        if header_line > sample[0].line:
            note(f"The header is on line {header_line}; what stands above it is not imported.")
        head, first = head[header_line - first :], header_line
    # Spaces after separators are layout if the header has them too; otherwise they are the cells'.
    spaced = bool(head) and 0 < head[0].count(f"{delimiter} ") >= head[0].count(delimiter) - 1
    rows = _rows(chain(head, lines), delimiter, first, spaced=spaced)
    if layout.columns:
        header: _Row | None = _Row(first, layout.columns.split(","))
    else:
        header = next((row for row in rows if row.filled), None)
    return gather(_objects(rows, _names(header), guessing=guessing)) if header else iter(())
