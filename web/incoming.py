"""Reading a request: its path, query, body and Accept header."""

from functools import cache, lru_cache
from typing import Any, TypeVar, cast, get_origin
from urllib.parse import parse_qsl
from wsgiref.types import WSGIEnvironment

import msgspec
from werkzeug.datastructures import MIMEAccept
from werkzeug.http import parse_accept_header

from bus_core import codec, wire
from bus_core.errors import InvalidRequestError, TooLargeError
from bus_core.units import format_size
from bus_core.wire.decode import unreadable

T = TypeVar("T")
MAX_QUERY_FIELDS = 2000


def path_value(environ: WSGIEnvironment, name: str, text: str, kind: Any) -> Any:
    try:
        if not text.isascii():
            environ["PATH_INFO"].encode("latin-1").decode()  # Werkzeug would replace bad bytes.
        return text if kind is str else codec.convert(text, kind, strict=False)
    except (UnicodeError, msgspec.ValidationError) as error:
        raise InvalidRequestError(f"The {name} in the path is not valid: {error}.") from None


@cache
def _repeats(kind: type) -> dict[str, bool]:
    return {f.encode_name: get_origin(f.type) is list for f in msgspec.structs.fields(kind)}


def parse_query(environ: WSGIEnvironment, kind: type[T]) -> T:
    """A misspelt parameter would change the answer silently, so it is refused."""
    try:
        text = environ.get("QUERY_STRING", "").encode("latin-1").decode()
        pairs = parse_qsl(
            text, keep_blank_values=True, errors="strict", max_num_fields=MAX_QUERY_FIELDS
        )
    except ValueError as error:
        raise InvalidRequestError(f"The query string cannot be read: {error}.") from None
    repeats = _repeats(cast(type, kind))
    given: dict[str, Any] = {}
    for name, value in pairs:
        if repeats.get(name):
            given.setdefault(name, []).append(value)
        elif name in given:
            raise InvalidRequestError(f"The parameter `{name}` is given twice.")
        elif name in repeats:
            given[name] = value
        elif name != "token":
            raise InvalidRequestError(
                f"Unknown parameter `{name}`; there are {', '.join(repeats)}."
            )
    return codec.convert(given, kind, strict=False)


def read_body(environ: WSGIEnvironment, most: int) -> bytes:
    declared = environ.get("CONTENT_LENGTH", "")
    length = int(declared) if declared.isdecimal() else None
    body: bytes = environ["wsgi.input"].read(most + 1) if (length or 0) <= most else b""
    if max(len(body), length or 0) > most:
        raise TooLargeError(f"The body is larger than max_request_size ({format_size(most)}).")
    if length is not None and len(body) < length:
        raise InvalidRequestError("The body ended before its Content-Length. Nothing was stored.")
    return body


def json_body(environ: WSGIEnvironment, kind: type[T], most: int) -> T:
    """No body is the same as `{}`."""
    body = read_body(environ, most) or b"{}"
    try:
        return codec.from_json(body, kind)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise unreadable(error, body) from None


@lru_cache(maxsize=256)
def _best(accept: str, offered: tuple[str, ...]) -> str:
    names = [*offered, *(alias for alias, name in wire.ALIASES.items() if name in offered)]
    return wire.media_type(parse_accept_header(accept, MIMEAccept).best_match(names, offered[0]))


def accepted(environ: WSGIEnvironment, offered: tuple[str, ...]) -> str:
    """The format that the caller prefers, or else the first."""
    return _best(environ.get("HTTP_ACCEPT", "")[:1000], offered)
