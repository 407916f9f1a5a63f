"""A stream as blocks, and blocks as lines."""

import select
import time
from collections.abc import Iterable, Iterator
from itertools import compress, count
from typing import Any

import msgspec

from bus_core.transfer.records import BLOCK, MAX_RECORD, MAX_RECORDS, Records, bad_line
from bus_core.units import format_size

check_json = msgspec.json.Decoder(msgspec.Raw).decode
TOO_LONG = f"a record may have at most {format_size(MAX_RECORD)}"


def is_json(text: bytes) -> bool:
    try:
        check_json(text)
    except (ValueError, RecursionError):
        return False
    return True


def read_blocks(stream: Any, origin: Any, patience: float) -> Iterator[bytes]:
    """Full blocks, or what has come within `patience` seconds when `origin` is a slow pipe."""
    while part := stream.read1(BLOCK):
        parts, size, deadline = [part], len(part), time.monotonic() + patience
        while (
            size < BLOCK and select.select([origin], [], [], max(deadline - time.monotonic(), 0))[0]
        ):
            parts.append(part := stream.read1(BLOCK))
            size += len(part)
            if not part:  # A terminal says only once that it has ended.
                yield b"".join(parts)
                return
        yield b"".join(parts)


def whole_lines(blocks: Iterable[bytes], end: bytes = b"\n") -> Iterator[bytes]:
    """The same bytes, cut only after `end`."""
    rest, line = bytearray(), 1
    for block in blocks:
        if cut := block.rfind(end) + 1:
            yield b"".join((rest, memoryview(block)[:cut]))
            line += block.count(end)
            rest.clear()
        rest += block[cut:]
        if len(rest) > MAX_RECORD:
            raise bad_line(line, TOO_LONG)
    if rest:
        yield bytes(rest)


def line_records(blocks: Iterable[bytes], end: bytes = b"\n") -> Iterator[Records]:
    """The lines that are not blank, without their ends."""
    first = 1
    for block in whole_lines(blocks, end):
        if b"\r" in block:
            block = block.replace(b"\r\n", end)
        lines = block.removesuffix(end).split(end)
        filled = list(map(bytes.strip, lines))
        if all(filled):
            records = Records(lines, range(first, first + len(lines)))
        else:
            records = Records(list(compress(lines, filled)), list(compress(count(first), filled)))
        first += len(lines)
        for start in range(0, len(records), MAX_RECORDS):
            yield records[start : start + MAX_RECORDS]
