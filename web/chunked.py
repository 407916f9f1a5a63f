"""Reads bodies that have no Content-Length.

Granian's `read(size)` takes a broken upload for a finished one, which would store half a message.
Its `read()` gives all of the body or nothing, but has no limit and shows no progress, and what it
had is lost if it is interrupted. So we call `read()`, and stop it by the one thing that can be seen
meanwhile: the growth of the process. Where other requests may have caused that, the refusal is one
to retry.
"""

import time
from typing import NamedTuple
from wsgiref.types import InputStream

import gevent
import psutil
from greenlet import greenlet

from bus_core.errors import (
    BusError,
    InvalidRequestError,
    OverloadedError,
    RequestTimeoutError,
    TooLargeError,
)
from bus_core.units import format_duration, format_size

_LOOK_INTERVAL = 0.02
_OTHERS_GROWTH = 128 << 20
_TIMEOUTS_PER_BODY = 10


class _Reading(NamedTuple):
    most: int
    ceiling: int
    deadline: float
    requests: int


class ChunkedBodies:
    def __init__(self, upload_timeout: float) -> None:
        self.requests = 0
        """How many of any kind have begun."""
        self._patience = upload_timeout * _TIMEOUTS_PER_BODY
        self._memory = psutil.Process().memory_info
        self._timer = gevent.get_hub().loop.timer(_LOOK_INTERVAL, _LOOK_INTERVAL)
        self._readings: dict[greenlet, _Reading] = {}

    def read(self, stream: InputStream, most: int) -> bytes:
        """The result may be longer than `most`."""
        reader, ceiling = gevent.getcurrent(), self._memory().rss + most + _OTHERS_GROWTH
        if not self._readings:
            self._timer.start(self._look)
        deadline = time.monotonic() + self._patience
        self._readings[reader] = _Reading(most, ceiling, deadline, self.requests)
        try:
            body: bytes = stream.read()
        finally:
            del self._readings[reader]
            if not self._readings:
                self._timer.stop()
        if not body:
            raise InvalidRequestError(
                "The chunked body broke off, or is empty; send an empty one with "
                "Content-Length: 0. Nothing was stored."
            )
        return body

    def _look(self) -> None:
        size, now = self._memory().rss, time.monotonic()
        ended = [r for r, at in self._readings.items() if size > at.ceiling or now > at.deadline]
        for reader, error in [(r, self._refusal(self._readings[r], now)) for r in ended]:
            reader.throw(error)

    def _refusal(self, reading: _Reading, now: float) -> BusError:
        if now > reading.deadline:
            return RequestTimeoutError(
                f"The chunked body did not end within {format_duration(self._patience)}. Nothing "
                "was stored. Send it in parts, or with a Content-Length."
            )
        cause = f"The chunked body seems larger than max_request_size ({format_size(reading.most)})"
        remedy = "Send it in parts, or with a Content-Length."
        if reading.requests == self.requests and len(self._readings) == 1:
            return TooLargeError(f"{cause}. {remedy}")
        return OverloadedError(f"{cause}, or other requests took the memory. {remedy}")
