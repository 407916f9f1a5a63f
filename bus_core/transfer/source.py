"""The file or the pipe that is imported, and which format it holds."""

import codecs
import gzip
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any, Self

from bus_core.errors import InvalidRequestError
from bus_core.transfer.json_values import json_records
from bus_core.transfer.lines import is_json, line_records, read_blocks, whole_lines
from bus_core.transfer.options import Layout
from bus_core.transfer.records import NOT_UTF_8, Records, bad_line
from bus_core.transfer.tables import csv_records, looks_like_table

_SUFFIXES = {
    ".ndjson": "ndjson",
    ".jsonl": "ndjson",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}
_STARTS_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[{"\]])')
_PATIENCE = 0.5


def _as_utf_8(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """UTF-8 itself is checked record by record, so that a fault has its line."""
    if encoding == "utf-8":
        yield from blocks
        return
    line = 1
    try:
        for text in codecs.iterdecode(blocks, encoding):
            yield text.encode()
            line += text.count("\n")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        raise bad_line(line, f"it is not {encoding}; give another --encoding") from None


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The start of the input, with a whole line if that is near, and then all of the input."""
    head = b""
    for block in blocks:
        head += block
        if b"\n" in head.lstrip() or len(head) > 1 << 16:
            break
    head = head.removeprefix(codecs.BOM_UTF8)
    return head, chain([head], blocks)


def _ended(blocks: Iterator[bytes], end: bytes) -> Iterator[bytes]:
    """Keeps an unended last line in the last batch, so that a small file is all or nothing."""
    block = next(blocks)
    for following in blocks:
        yield block
        block = following
    yield block + end


def _has_json_lines(head: bytes) -> bool:
    """Whether values keep to a line each, even if the first of them is broken."""
    first, second, *_ = [*filter(bytes.strip, head.splitlines()), b"", b""]
    if first.lstrip().startswith(b"["):
        return bool(second) and is_json(first)
    return is_json(first) or (second.startswith(b"{") and is_json(second))


def _guess(head: bytes, suffix: str, *, has_fields: bool) -> str:
    as_json = _STARTS_JSON.match(head) or (head.lstrip().startswith(b"[") and is_json(head))
    if as_json and suffix in (".log", ".txt") and not has_fields:  # A log may mix JSON and text.
        as_json = all(map(is_json, filter(bytes.strip, head.splitlines()[:-1] or [head])))
    if as_json or has_fields:
        return "json" if as_json else "csv"
    if suffix != ".log" and looks_like_table(head):
        raise InvalidRequestError(
            "This could be a table or plain lines. Give --format csv or --format lines."
        )
    return "lines"


class Source:
    def __init__(self, path: Path | None) -> None:
        """With no path it is standard input."""
        self._stack = ExitStack()
        self._file: Any = self._stack.enter_context(path.open("rb")) if path else sys.stdin.buffer
        self._suffix = Path(path.name.lower().removesuffix(".gz")).suffix if path else ""
        self.path = path.resolve() if path and path.is_file() else None
        """None for a pipe, whose name says nothing of what it holds."""
        self.size = self.path.stat().st_size if self.path else None
        self.format = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def position(self) -> int:
        return self._file.tell() if self.path else 0

    def _blocks(self, *, zipped: bool) -> Iterator[bytes]:
        stream = gzip.GzipFile(fileobj=self._file) if zipped else self._file
        try:
            yield from read_blocks(stream, self._file, _PATIENCE)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InvalidRequestError(f"The gzip data is cut short or damaged: {error}.") from None

    def _parquet(self, blocks: Iterable[bytes], *, zipped: bool) -> Iterator[Records]:
        from bus_core.transfer.parquet import parquet_records  # noqa: PLC0415

        file: IO[bytes] = self._file
        if zipped or not self.path:  # Parquet is read from its end.
            file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            file.writelines(blocks)
        return parquet_records(file)

    def records(
        self, layout: Layout, note: Callable[[str], None], *, has_fields: bool
    ) -> Iterator[Records]:
        """Also sets `format`. `has_fields` says that the user expects more than plain lines."""
        zipped = self._file.peek(1).startswith(b"\x1f")
        head, blocks = _peek(self._blocks(zipped=zipped))
        self.format = layout.format or _SUFFIXES.get(self._suffix, "")
        if self.format == "parquet" or (not layout.format and head.startswith(b"PAR1\x15")):
            self.format = "parquet"
            return self._parquet(blocks, zipped=zipped)
        head, blocks = _peek(_as_utf_8(blocks, layout.encoding))
        if head.startswith(b"PK\x03\x04"):
            raise InvalidRequestError(
                "This is a workbook or a zip file. Save it as CSV, or unzip it."
            )
        if not layout.format and b"\0" in head[:8]:
            raise bad_line(1, NOT_UTF_8)
        if not self.format:
            tabular = layout.delimiter or layout.header_line or layout.columns
            self.format = "csv" if tabular else _guess(head, self._suffix, has_fields=has_fields)
        end = b"\r" if b"\r" in head[:-1] and b"\n" not in head else b"\n"
        if self.format == "csv":
            return csv_records(whole_lines(blocks, end), layout, note)
        by_line = self.format == "lines" or layout.format == "ndjson" or _has_json_lines(head)
        if not by_line:
            return json_records(blocks)
        return line_records(_ended(blocks, end) if self.path else blocks, end)
