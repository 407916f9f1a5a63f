"""Bounds the bytes that requests and answers hold, so that no slow client harms another.

Bytes are counted as they are held, not as they are announced. When there is no room, transfers
that have stalled are cut off first. One of up to a STEP is never counted, so it always goes.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import gevent
from werkzeug.wsgi import ClosingIterator

from bus_core.errors import BusError, InvalidRequestError, OverloadedError, RequestTimeoutError
from bus_core.settings import Settings
from bus_core.units import format_duration, format_size

from .chunked import ChunkedBodies

STEP = 512 << 10
STALLED_SECONDS = 1.0
"""Spent on one step."""
_KEY = "bus.transfer"


class Budget:
    def __init__(self, most: int) -> None:
        self.most = most
        self.held = 0
        self.holders: Counter[int] = Counter()
        self.waiting: dict[Share, float] = {}
        """Since when each has waited for its client, the longest first."""

    def waited(self, seconds: float) -> list["Share"]:
        limit = time.monotonic() - seconds
        return [share for share, since in self.waiting.items() if since <= limit]

    def make_room(self, size: int) -> bool:
        """One transfer alone always has room."""
        if self.held + size > self.most:
            for share in self.waited(STALLED_SECONDS):
                if share.size and self.held + size > self.most:
                    share.cut(self.refusal())
        return not self.held or self.held + size <= self.most

    def refusal(self) -> OverloadedError:
        return OverloadedError(
            f"The requests under way hold max_bytes_in_flight ({format_size(self.most)}). "
            "Nothing was stored. Retry shortly, or send or ask for less at once."
        )


class Share:
    """What one request holds of a budget. A `with` block marks a wait for the client."""

    __slots__ = ("_budget", "_greenlet", "_key", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0

    def __enter__(self) -> None:
        self._greenlet = gevent.getcurrent()
        self._budget.waiting[self] = time.monotonic()

    def __exit__(self, *_: object) -> None:
        del self._budget.waiting[self]

    def hold(self, size: int, shared: object = None, *, forced: bool = False) -> None:
        """In place of what it held. Those who hold the same `shared` object count once."""
        self.release()
        if size > STEP:
            budget, key = self._budget, id(self if shared is None else shared)
            if not budget.holders[key]:
                if not (budget.make_room(size) or forced):
                    raise budget.refusal()
                budget.held += size
            budget.holders[key] += 1
            self.size, self._key = size, key

    def release(self) -> None:
        if self.size:
            budget, key = self._budget, self._key
            budget.holders[key] -= 1
            if not budget.holders[key]:
                del budget.holders[key]
                budget.held -= self.size
            self.size = 0

    def cut(self, error: BusError) -> None:
        def throw() -> None:
            if self in self._budget.waiting:
                self._greenlet.throw(error)

        self.release()
        gevent.get_hub().loop.run_callback(throw)


class Transfer:
    """One request's body and answer."""

    __slots__ = ("_flight", "download", "upload")

    def __init__(self, flight: "Flight") -> None:
        self._flight = flight
        self.upload, self.download = Share(flight.uploads), Share(flight.downloads)

    def read(self, environ: WSGIEnvironment, length: int) -> bytes:
        flight, stream, parts, left = self._flight, environ["wsgi.input"], [], length
        if length > STEP and not flight.uploads.make_room(length):
            raise flight.uploads.refusal()
        flight.watch_uploads()
        while left:
            with self.upload:
                parts.append(part := stream.read(min(left, STEP)))
            if not part:
                raise InvalidRequestError(
                    "The body ended before its Content-Length. Nothing was stored."
                )
            left -= len(part)
            self.upload.hold(length - left)
        return b"".join(parts)

    def read_chunked(self, environ: WSGIEnvironment, most: int) -> bytes:
        return self._flight.chunked.read(environ["wsgi.input"], most)

    def afford(self, answer: bytes) -> None:
        """For an answer that can be asked for again, and so may be refused."""
        self.download.hold(len(answer), answer)

    def paced(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Granian would take a whole answer at once, and keep it until its client reads."""
        for chunk in chunks:
            self.download.hold(len(chunk), chunk, forced=True)
            for start in range(0, len(chunk), STEP):
                with self.download:
                    yield chunk[start : start + STEP]
            self.download.release()
            del chunk

    def end(self) -> None:
        self.upload.release()
        self.download.release()


def transfer(environ: WSGIEnvironment) -> Transfer:
    found: Transfer = environ[_KEY]
    return found


class Flight:
    """Requests' bodies have one budget and answers another, so readers cannot stop publishers."""

    def __init__(self, app: WSGIApplication, settings: Settings) -> None:
        self._app = app
        self._patience = settings.upload_timeout
        self._timer = gevent.get_hub().loop.timer(1, 1, ref=False)
        self._watching = False
        self.uploads = Budget(settings.max_bytes_in_flight)
        self.downloads = Budget(settings.max_bytes_in_flight)
        self.chunked = ChunkedBodies(settings.upload_timeout)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ[_KEY] = own = Transfer(self)
        self.chunked.requests += 1
        try:
            body = self._app(environ, start_response)
        finally:
            own.end()
        if isinstance(body, list) and sum(map(len, body)) <= STEP:
            return body
        return ClosingIterator(own.paced(body), [own.end, getattr(body, "close", own.end)])

    def watch_uploads(self) -> None:
        if not self._watching:
            self._watching = True
            self._timer.start(self._cut_silent)

    def _cut_silent(self) -> None:
        if not self.uploads.waiting:
            self._watching = False
            self._timer.stop()
        for share in self.uploads.waited(self._patience):
            share.cut(
                RequestTimeoutError(
                    f"Less than {format_size(STEP)} of the body came within upload_timeout "
                    f"({format_duration(self._patience)}). Nothing was stored."
                )
            )
