"""Cursors, and the other ways to say where a read starts or ends. No I/O."""

import base64
import re
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from bus_core.errors import InvalidRequestError
from bus_core.times import parse_time
from bus_core.units import Duration

_PREFIX = "c_"
_NUMBERED = re.compile(r"(seq|topic_seq|last):(\d{1,18})", re.ASCII)


class Place(NamedTuple):
    """A place in the log that is not a cursor."""

    kind: Literal["earliest", "now", "time", "seq", "topic_seq", "last"]
    number: int = 0


class Cursor(msgspec.Struct, array_like=True, frozen=True, omit_defaults=True):
    bus_id: str
    epoch: int
    after: int
    losses: int | None = None
    """A digest of the removals that the reader knows of, so that each gap is reported once."""
    ahead: Place | None = None
    """Where the reader asked to start, while the log has not got there."""
    snapshot: tuple[int, int] | None = None
    """While `last:N` is being paged: the head at which it was taken, and N."""

    def __str__(self) -> str:
        packed = base64.urlsafe_b64encode(msgspec.msgpack.encode(self))
        return _PREFIX + packed.rstrip(b"=").decode()


@lru_cache(maxsize=64)  # Live readers all bring the same one.
def parse_cursor(text: str) -> Cursor:
    try:
        packed = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
        cursor = msgspec.msgpack.decode(packed, type=Cursor)
    except ValueError:
        cursor = None
    if cursor:
        held = (
            cursor.after,
            *(cursor.snapshot or ()),
            abs(cursor.ahead.number if cursor.ahead else 0),
        )
        if all(0 <= number < 2**63 for number in held):
            return cursor
    raise InvalidRequestError("The cursor is cut short or altered; pass it as it was given.")


def parse_start(text: str, now_ns: int, span: type[Duration] = Duration) -> Cursor | Place:
    if text.startswith(_PREFIX):
        return parse_cursor(text)
    if text in ("earliest", "now"):
        return Place("earliest" if text == "earliest" else "now")
    if numbered := _NUMBERED.fullmatch(text):
        return msgspec.convert((numbered[1], int(numbered[2])), Place)
    try:
        if text[4:5] == "-" or (text.isdecimal() and len(text) > 17):
            return Place("time", parse_time(text))
        if text[-1:].isalpha() and text[0].isdecimal():
            return Place("time", now_ns - span.parse(text).ns)
    except ValueError as error:
        raise InvalidRequestError(f"{error}.") from None
    raise InvalidRequestError(
        f"{text!r} is not a place in the log; write earliest, now, a cursor, an RFC 3339 time, "
        "a duration with its unit (15min), seq:N, topic_seq:N or last:N."
    )


def parse_until(text: str, now_ns: int) -> Place:
    place = parse_start(text, now_ns)
    if isinstance(place, Cursor) or place.kind not in ("time", "seq"):
        raise InvalidRequestError(f"`until` takes a time or seq:N, not {text!r}.")
    return place
