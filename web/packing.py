"""Compressed requests and responses. Large ones are worked on in a thread, while others go on."""

from functools import cache, lru_cache
from wsgiref.types import WSGIEnvironment

from werkzeug.http import parse_accept_header

from bus_core.threads import Threads
from bus_core.wire.compression import OFFERED, compress, decompress

WORTH_PACKING = 4096
_WORTH_A_THREAD = 64 << 10


@cache
def _threads() -> Threads:
    return Threads(2)


def unpack(body: bytes, content_encoding: str, most: int) -> bytes:
    if (coding := content_encoding.strip().lower()) == "identity":
        return body
    if len(body) < _WORTH_A_THREAD:
        return decompress(body, coding, most)
    return _threads().run(decompress, body, coding, most)


def pack(body: bytes, coding: str) -> bytes:
    if len(body) < _WORTH_A_THREAD:
        return compress(body, coding)
    return _threads().run(compress, body, coding)


@lru_cache(maxsize=64)
def _preferred(accept_encoding: str) -> str | None:
    return parse_accept_header(accept_encoding).best_match(OFFERED)


def coding_for(environ: WSGIEnvironment, size: int) -> str | None:
    """How to compress a response of this size, if at all."""
    if size < WORTH_PACKING:
        return None
    return _preferred(environ.get("HTTP_ACCEPT_ENCODING", "")[:200])


def coded_as(coding: str) -> list[tuple[str, str]]:
    return [("Content-Encoding", coding), ("Vary", "Accept-Encoding")]
