"""The elements of a JSON array, or JSON values one after another, in bounded memory. No I/O."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator

import msgspec

from bus_core.errors import BusError
from bus_core.transfer.lines import TOO_LONG, is_json
from bus_core.transfer.records import MAX_RECORD, Records, bad_line, gather, not_json

_SPACE = re.compile(r"[ \t\r\n]*")
# Only the end of each value is wanted, so numbers are not converted.
_scan = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode
# A token that a block cuts short (`-Infinit`, `1e+`) ends or fails this close to the cut.
_NEAR_END = 16


class _Text:
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = codecs.iterdecode(blocks, "utf-8", "surrogateescape")
        self._text, self._at = "", 0
        self.line = 1

    def _more(self) -> bool:
        if len(self._text) - self._at > MAX_RECORD:
            raise bad_line(self.line, TOO_LONG)
        if block := next(self._blocks, ""):
            self._text, self._at = self._text[self._at :] + block, 0
        return bool(block)

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def fault(self, cause: str) -> BusError:
        return bad_line(self.line, not_json(cause, self._text[self._at : self._at + 80]))

    def peek(self) -> str:
        """The next character that is not white space; none at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            if space and space.end() > self._at:
                self._move(space.end())
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def _end_of_value(self) -> int:
        while True:
            try:
                end: int = _scan(self._text, self._at)[1]
            except json.JSONDecodeError as error:
                cut = error.pos + _NEAR_END > len(self._text) or "Unterminated" in error.msg
                if not (cut and self._more()):
                    self._move(error.pos)
                    cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                    raise self.fault(cause) from None
            except RecursionError:
                raise bad_line(self.line, "it is nested too deeply") from None
            else:
                if end + _NEAR_END <= len(self._text) or not self._more():
                    return end

    def value(self) -> tuple[int, bytes, None]:
        self.peek()
        line, end = self.line, self._end_of_value()
        value = self._text[self._at : end].encode(errors="surrogateescape")
        self._move(end)
        if self.line > line and is_json(value):  # The indentation is the file's, not the record's.
            value = msgspec.json.format(value, indent=-1)
        return line, value, None


def _values(text: _Text) -> Iterator[tuple[int, bytes, None]]:
    while text.peek():
        if not text.take("["):
            yield text.value()
            continue
        while not text.take("]"):
            if not text.peek():
                raise bad_line(text.line, "the file ends before the array's closing `]`")
            yield text.value()
            if not text.take(",") and text.peek() not in ("]", ""):
                raise text.fault("expecting `,` or `]`")


def json_records(blocks: Iterable[bytes]) -> Iterator[Records]:
    return gather(_values(_Text(blocks)))
