"""Extends the leases of a blocking client's open batches."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bus_core.client.batch import Batch
from bus_core.client.protocol import Call, Sender
from bus_core.subscriptions.bodies import Settled


class Keeper:
    """One thread serves all batches, since starting one takes longer than many a batch does.

    It ends when it wakes and finds none. A keeper belongs to one process.
    """

    def __init__(self, client: Sender) -> None:
        self._client = client
        self._changed = threading.Condition(threading.Lock())
        self._open: dict[Batch[Settled], tuple[float, float]] = {}
        """When each is next due, and at what interval."""
        self._wakes_at: float | None = None

    @contextmanager
    def keeping(self, batch: Batch[Settled], interval: float) -> Iterator[None]:
        due = time.monotonic() + interval
        with self._changed:
            if self._wakes_at is None:
                threading.Thread(target=self._extend, name="bus-leases", daemon=True).start()
                self._wakes_at = due
            elif due < self._wakes_at:
                self._changed.notify()
            self._open[batch] = (due, interval)
        try:
            yield
        finally:
            with self._changed:
                del self._open[batch]

    def _extend(self) -> None:
        while call := self._next_due():
            with suppress(Exception):  # The ack will tell if a lease was lost.
                self._client.send(call)

    def _next_due(self) -> Call[Settled] | None:
        with self._changed:
            while self._open:
                batch = min(self._open, key=self._open.__getitem__)
                (self._wakes_at, interval), now = self._open[batch], time.monotonic()
                if self._wakes_at <= now:
                    self._open[batch] = (now + interval, interval)
                    return batch.extension()
                del batch  # Its messages must not be kept while this waits.
                self._changed.wait(self._wakes_at - now)
            self._wakes_at = None
            return None
