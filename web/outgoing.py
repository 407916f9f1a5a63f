"""Making a response."""

from collections.abc import Iterable
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import cast
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Response, send_file
from werkzeug import datastructures

from bus_core import codec, wire
from bus_core.errors import BusError, UnauthorizedError

from .packing import coded_as, coding_for, pack

Headers = list[tuple[str, str]]
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class _Whole(Response):
    """Granian sends a response in one piece only if it is a list.

    Werkzeug's headers are made only if a view or a hook asks for them.
    """

    direct_passthrough = False

    def __init__(self, body: bytes, status: int, headers: Headers) -> None:
        self.response, self._on_close = [body], []
        self._status, self._status_code = _STATUS_LINES[status], status
        self._plain = [*headers, ("Content-Length", str(len(body)))]

    @cached_property
    def headers(self) -> datastructures.Headers:  # type: ignore[override]
        return datastructures.Headers(self._plain)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        start_response(self._status, list(vars(self).get("headers", self._plain)))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else cast(list[bytes], self.response)


def reply(
    body: bytes, content_type: str = wire.JSON, headers: Headers | None = None, status: int = 200
) -> Response:
    return _Whole(body, status, [("Content-Type", content_type), *(headers or ())])


def compressed(environ: WSGIEnvironment, response: Response) -> Response:
    """Compresses a large reply, if the caller asked for that."""
    if (
        isinstance(response, _Whole)
        and (coding := coding_for(environ, len(body := cast(list[bytes], response.response)[0])))
        and "Content-Encoding" not in response.headers
    ):
        response.set_data(pack(body, coding))
        response.headers.extend(coded_as(coding))
    return response


def respond(environ: WSGIEnvironment, answer: object) -> Response:
    """The response for what a view returned."""
    if answer is None:
        return reply(b"", status=204)
    return compressed(
        environ, answer if isinstance(answer, Response) else reply(codec.to_json(answer))
    )


def error_headers(error: BusError) -> Headers:
    if isinstance(error, UnauthorizedError):
        return [("WWW-Authenticate", 'Bearer realm="bus-core"')]
    return [("Retry-After", "1")] if error.retryable else []


def problem(error: BusError) -> Response:
    return reply(codec.to_json(error.problem()), wire.PROBLEM, error_headers(error), error.status)


def as_download(name: str) -> Headers:
    """No browser renders or sniffs what has these headers."""
    return [
        ("Content-Disposition", f'attachment; filename="{name}"'),
        ("X-Content-Type-Options", "nosniff"),
        ("Content-Security-Policy", "sandbox; default-src 'none'"),
    ]


def download(path: Path, name: str, content_type: str = wire.BYTES) -> Response:
    """The file is opened here, so it may be deleted while it is being sent."""
    response = send_file(path, content_type)
    response.headers.update(as_download(name))
    response.response.buffer_size = 1 << 20  # type: ignore[union-attr]
    return response
