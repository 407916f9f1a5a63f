"""Reading a request: its path, query, body and Accept header."""

from functools import cache, lru_cache
from typing import Any, TypeVar, cast, get_origin, get_type_hints
from urllib.parse import unquote_to_bytes
from wsgiref.types import WSGIEnvironment

import msgspec
from werkzeug.datastructures import MIMEAccept
from werkzeug.http import parse_accept_header, unquote_header_value

from bus_core import codec, wire
from bus_core.access.caller import CALLER
from bus_core.errors import InvalidMessageError, InvalidRequestError, TooLargeError
from bus_core.units import format_size
from bus_core.wire.texts import as_text, unreadable

from .flight import transfer
from .packing import unpack

T = TypeVar("T")
MAX_QUERY_FIELDS = 2000


def _invalid(error: msgspec.ValidationError) -> InvalidRequestError:
    return InvalidRequestError(f"{error}.".replace("`$.", "`"))


def _path_value(environ: WSGIEnvironment, name: str, text: str, kind: Any) -> Any:
    try:
        if not text.isascii():
            environ["PATH_INFO"].encode("latin-1").decode()  # Werkzeug would replace bad bytes.
        return text if kind is str else codec.convert(text, kind, strict=False)
    except (UnicodeError, msgspec.ValidationError) as error:
        raise InvalidRequestError(f"The {name} in the path is not valid: {error}.") from None


@cache
def _repeats(kind: type) -> dict[str, bool]:
    hints = get_type_hints(kind)
    return {f.encode_name: get_origin(hints[f.name]) is list for f in msgspec.structs.fields(kind)}


def _unquote(text: str) -> str:
    if text.isascii() and "%" not in text:
        return text
    return unquote_to_bytes(text.encode("latin-1")).decode()


def _query_pairs(query: str) -> list[tuple[str, str]]:
    """As `parse_qsl`, which takes several times as long over text that needs no decoding."""
    if query.count("&") >= MAX_QUERY_FIELDS:
        raise InvalidRequestError(f"A query holds at most {MAX_QUERY_FIELDS} parameters.")
    pairs = []
    try:
        for field in query.replace("+", " ").split("&"):
            if field:
                name, _, value = field.partition("=")
                pairs.append((_unquote(name), _unquote(value)))
    except UnicodeError:
        raise InvalidRequestError("The query string cannot be read: it is not UTF-8.") from None
    return pairs


def query_value(environ: WSGIEnvironment, name: str) -> str | None:
    query = environ.get("QUERY_STRING", "")
    return dict(_query_pairs(query)).get(name) if f"{name}=" in query else None


def parse_query(environ: WSGIEnvironment, kind: type[T]) -> T:
    """A misspelt parameter would change the answer silently, so it is refused.

    Requests with the same query share the result, so it must not be changed.
    """
    return cast(T, _parsed(environ.get("QUERY_STRING", ""), cast(type, kind)))


@lru_cache(maxsize=64)
def _parsed(query: str, kind: type) -> object:
    repeats = _repeats(kind)
    given: dict[str, Any] = {}
    for name, value in _query_pairs(query):
        if repeats.get(name):
            given.setdefault(name, []).append(value)
        elif name in given:
            raise InvalidRequestError(f"The parameter `{name}` is given twice.")
        elif name in repeats:
            given[name] = value
        elif name != "token":
            known = ", ".join(repeats) or "none here"
            raise InvalidRequestError(f"Unknown parameter `{name}`; there are {known}.")
    try:
        return codec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(error) from None


def arguments(
    environ: WSGIEnvironment, hints: dict[str, Any], in_path: dict[str, str]
) -> dict[str, Any]:
    """Those of the path's parameters, `caller` and `query` that a view with these hints takes."""
    given = {name: _path_value(environ, name, text, hints[name]) for name, text in in_path.items()}
    if "caller" in hints:
        given["caller"] = CALLER.get()
    if "query" in hints:
        given["query"] = parse_query(environ, hints["query"])
    return given


def read_body(environ: WSGIEnvironment, most: int) -> bytes:
    """The whole body, decompressed."""
    declared, own = environ.get("CONTENT_LENGTH", ""), transfer(environ)
    length = int(declared) if declared.isdecimal() else 0
    if not length and "HTTP_TRANSFER_ENCODING" in environ:
        body = own.read_chunked(environ, most)
    else:
        body = own.read(environ, length) if 0 < length <= most else b""
    if length > most or len(body) > most:
        raise TooLargeError(f"The body is larger than max_request_size ({format_size(most)}).")
    own.upload.hold(len(body))
    if coding := environ.get("HTTP_CONTENT_ENCODING"):
        body = unpack(body, coding, most)
        own.upload.hold(len(body))
    CALLER.get().require_standing()
    return body


def json_body(environ: WSGIEnvironment, kind: type[T], most: int) -> T:
    """No body is the same as `{}`."""
    body = as_text(read_body(environ, most)) or b"{}"
    try:
        return codec.from_json(body, kind)
    except msgspec.ValidationError as error:
        raise _invalid(error) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise unreadable(error, body) from None


def cloudevent_attributes(environ: WSGIEnvironment) -> dict[str, str]:
    """From the `ce-` headers of binary mode."""
    attributes = {}
    for header, value in environ.items():
        if header.startswith("HTTP_CE_"):
            name = header.removeprefix("HTTP_CE_").lower()
            if not value:  # Granian empties a header that is not ASCII.
                raise InvalidMessageError.at(0, name, "it is empty, or is not percent-encoded")
            try:
                attributes[name] = _unquote(unquote_header_value(value))
            except UnicodeError:
                raise InvalidMessageError.at(0, name, "it is not UTF-8") from None
    if content_type := environ.get("CONTENT_TYPE"):
        attributes["datacontenttype"] = content_type
    return attributes


@lru_cache(maxsize=256)
def _best(accept: str, offered: tuple[str, ...]) -> str:
    names = [*offered, *(alias for alias, name in wire.ALIASES.items() if name in offered)]
    return wire.media_type(parse_accept_header(accept, MIMEAccept).best_match(names, offered[0]))


def accepted(environ: WSGIEnvironment, offered: tuple[str, ...]) -> str:
    """The format that the caller prefers, or else the first."""
    return _best(environ.get("HTTP_ACCEPT", "")[:1000], offered)
