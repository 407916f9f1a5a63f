"""A body of text as people send it: lines, a JSON array, or JSON objects one after another."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import msgspec
import numpy as np

from bus_core.errors import InvalidMessageError, InvalidRequestError
from bus_core.wire.rules import MAX_BATCH, check_count

T = TypeVar("T")
_STARTS_ARRAY = re.compile(rb"\s*\[")
_PATH = re.compile(r"(.*) - at (?:`key` in )?`\$\[(\d+)\](?:\.(\w+))?.*", re.DOTALL)
_NAMED_FIELD = re.compile(r"field `(.*)`", re.DOTALL)
_BYTE = re.compile(r"\(byte (\d+)\)")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_STEPS = bytes((byte in b"[{") + 255 * (byte in b"]}") for byte in range(256))
_NOT_TEXT = {
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "it is UTF-16; save it as UTF-8",
    (b"\x1f\x8b",): "it is compressed; send the header `Content-Encoding: gzip`",
    (b"\x28\xb5\x2f\xfd",): "it is compressed; send the header `Content-Encoding: zstd`",
}


def as_text(body: bytes) -> bytes:
    """Without a byte-order mark."""
    for starts, cause in _NOT_TEXT.items():
        if body.startswith(starts):
            raise InvalidRequestError(f"The body cannot be read: {cause}. Nothing was stored.")
    return body.removeprefix(codecs.BOM_UTF8)


def lines(body: bytes) -> list[bytes]:
    """The lines that are not blank, without their LF or CRLF."""
    text = as_text(body).replace(b"\r\n", b"\n").removesuffix(b"\r")
    check_count(text.count(b"\n") // 2)  # Every other line may be blank.
    found = list(filter(bytes.strip, text.split(b"\n")))
    check_count(len(found))
    return found


def is_array(text: bytes) -> bool:
    return bool(_STARTS_ARRAY.match(text))


def _count_values(text: bytes) -> int:
    """Counts an array's elements, or a run of objects, without making an object for each."""
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    codes = np.frombuffer(marks, np.uint8)
    outside = ~np.logical_xor.accumulate(codes == ord('"'))
    steps = np.frombuffer(marks.translate(_DEPTH_STEPS), np.int8) * outside
    depth, mark = (1, ",") if is_array(text) else (0, "}")
    at_top = steps.cumsum(dtype=np.int8) == depth
    return depth + int(np.count_nonzero(at_top & outside & (codes == ord(mark))))


class JsonValues(Generic[T]):
    """Decodes the elements of an array, or else the values that follow one another."""

    def __init__(self, kind: type[T]) -> None:
        self._array = msgspec.json.Decoder(list[kind]).decode  # type: ignore[valid-type]
        self._run = msgspec.json.Decoder(kind).decode_lines

    def decode(self, body: bytes) -> list[T]:
        text = as_text(body)
        array = is_array(text)
        if len(text) > 2 * MAX_BATCH and text.count(b"," if array else b"}") > 2 * MAX_BATCH:
            check_count(_count_values(text))
        with naming_faults(text):
            if not text.isascii():
                text.decode()  # msgspec passes over raw values without checking for UTF-8.
            found: list[T] = self._array(text) if array else self._run(text)
        check_count(len(found))
        return found


@contextmanager
def naming_faults(body: bytes) -> Iterator[None]:
    """Says where in a batch msgspec met a fault."""
    try:
        yield
    except msgspec.ValidationError as error:
        if not (found := _PATH.fullmatch(str(error))):
            raise InvalidRequestError(f"The body is not a batch of messages: {error}.") from None
        cause, position, field = found.groups()
        if not field and (named := _NAMED_FIELD.search(cause)):
            field = named[1]
        raise InvalidMessageError.at(int(position), field, cause) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise unreadable(error, body) from None


def unreadable(error: Exception, body: bytes) -> InvalidRequestError:
    """A syntax error, with its line."""
    cause, offset = str(error), None
    if isinstance(error, RecursionError):
        cause = "it is nested too deeply"
    elif isinstance(error, UnicodeDecodeError):
        cause, offset = "it is not UTF-8", error.start if error.object == body else None
    elif cause.startswith("JSON") and (found := _BYTE.search(cause)):
        offset = int(found[1])
    line = body.count(b"\n", 0, offset) + 1
    where = "" if offset is None else f" at line {line}"
    return InvalidRequestError(f"The body cannot be read{where}: {cause}. Nothing was stored.")
