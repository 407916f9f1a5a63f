"""A query's result as a table of text, of a size that a page can hold."""

import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import msgspec
from markupsafe import Markup
from msgspec import Raw

from bus_core import codec, wire
from bus_core.access.grants import Action
from bus_core.bus import Bus
from bus_core.query.bodies import Answer
from bus_core.times import SECOND, parse_time

from .formats import clip, moment
from .pages import visible
from .payloads import as_text

MOST_ROWS = 500
_MOST_CELLS = 10_000
_CELL_LENGTH = 400
_NUMBER = re.compile(r"\w*INT(EGER)?|FLOAT|DOUBLE|BIGNUM|DECIMAL\(.*\)")


class Heading(NamedTuple):
    name: str
    type: str

    @property
    def numeric(self) -> bool:
        return bool(_NUMBER.fullmatch(self.type))

    @property
    def instant(self) -> bool:
        return self.type in ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS")


@dataclass(frozen=True)
class Rows:
    columns: list[Heading]
    rows: list[list[str]]
    truncated: bool


def _cell(column: Heading, value: Raw) -> str:
    """Numbers and JSON stay as the query wrote them, with every digit."""
    written = bytes(memoryview(value)[: 4 * _CELL_LENGTH + 4])
    if written == b"null":
        return Markup("<i>null</i>")
    if not written.startswith(b'"'):
        return clip(written.decode(errors="ignore"), _CELL_LENGTH)
    text = msgspec.json.decode(value, type=str)
    if column.type == "BLOB":
        start = b64decode(text[: 8 * _CELL_LENGTH])
        text = as_text(start, 4 * _CELL_LENGTH + 4) or start.hex(" ")
    elif column.instant:
        with suppress(ValueError):  # DuckDB has times, such as infinity, that the log has not.
            ns = parse_time(text)
            return moment(ns, "ns" if ns % 1000 else "us" if ns % SECOND else "s")
    return clip(text, _CELL_LENGTH)


def query_rows(
    bus: Bus, sql: str, action: Action, most: int = MOST_ROWS, report_day: date | None = None
) -> Rows:
    result = bus.sql.run(
        sql, visible=visible(action), max_rows=most, form=wire.JSON, report_day=report_day
    )
    answer = codec.from_json(result.body, Answer)
    columns = list(map(Heading, answer.columns, answer.types))
    shown = answer.rows[: max(_MOST_CELLS // len(columns), 1)]
    rows = [list(map(_cell, columns, row)) for row in shown]
    return Rows(columns, rows, answer.truncated or len(shown) < len(answer.rows))
