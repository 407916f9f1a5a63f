"""What a producer has yet to send, and what became of the rest. No I/O."""

import struct
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

import msgspec

from bus_core import wire
from bus_core.bodies import BatchPublished
from bus_core.client import calls
from bus_core.client.protocol import Call
from bus_core.errors import BusError, NotStoredError, TooLargeError
from bus_core.message import Draft

BATCH_BYTES = 4 << 20
MAX_QUEUED_BYTES = 16 << 20
_MOST_MESSAGES = 65_536
pack = msgspec.msgpack.Encoder().encode


class Outbox:
    """One batch at a time, in order. A bad message fails alone; any other error stops all."""

    def __init__(self) -> None:
        self.queue: list[bytes] = []
        """Packed drafts, those in flight first."""
        self.nbytes = 0
        self.closed = False
        self._settled = 0
        self._stopped_by: BusError | None = None
        self._in_flight = 0
        self._batch_bytes = BATCH_BYTES
        self._batch_count = _MOST_MESSAGES
        self._failed: list[bytes] = []
        self._cause: BusError | None = None

    def has_room(self) -> bool:
        return self.nbytes <= MAX_QUEUED_BYTES

    def add(self, packed: bytes) -> None:
        if self._stopped_by or self.closed:
            self.raise_failures()
            raise NotStoredError(f"The producer has stopped. {self._stopped_by or ''}".strip())
        self.queue.append(packed)
        self.nbytes += len(packed)

    def flushed(self) -> Callable[[], bool]:
        """A test of whether all that has been added so far is stored or has failed."""
        added = self._settled + len(self.queue)
        return lambda: self._settled >= added

    def next_call(self) -> Call[BatchPublished]:
        ends = list(accumulate(map(len, self.queue[: self._batch_count])))
        self._in_flight = max(bisect_right(ends, self._batch_bytes), 1)
        array_header = struct.pack(">BI", 0xDD, self._in_flight)
        body = b"".join([array_header, *self.queue[: self._in_flight]])
        return calls.publish_encoded(body, wire.MSGPACK)

    def _take(self, rows: slice) -> list[bytes]:
        taken = self.queue[rows]
        del self.queue[rows]
        self.nbytes -= sum(map(len, taken))
        self._settled += len(taken)
        return taken

    def settle(self, failure: Exception | None) -> None:
        """With the outcome of the latest call."""
        if failure is None:
            self._take(slice(self._in_flight))
            self._batch_count = min(4 * self._batch_count, _MOST_MESSAGES)
            return
        error = failure if isinstance(failure, BusError) else BusError(repr(failure))
        too_large = isinstance(error, TooLargeError)
        if error.position is None and too_large and self._in_flight > 1:
            self._batch_bytes //= 2
            return
        self._cause = self._cause or error
        if error.position is not None or too_large:
            position = error.position or 0
            self._failed += self._take(slice(position, position + 1))
            self._batch_count = position + 1  # Or each bad message would cost a whole batch.
        else:
            self._stopped_by = error
            self._failed += self._take(slice(None))

    def raise_failures(self) -> None:
        """Each failed message is reported once."""
        failed, cause = self._failed, self._cause or self._stopped_by
        if failed:
            self._failed, self._cause = [], None
            error = NotStoredError(f"{len(failed)} of the messages were not stored: {cause}")
            error.drafts = [Draft(**msgspec.msgpack.decode(packed)) for packed in failed]
            raise error from cause
