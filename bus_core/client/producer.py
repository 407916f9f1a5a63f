"""Batches messages in a background thread."""

import os
import threading
from collections.abc import Callable
from datetime import datetime
from typing import Self

from bus_core.bodies import BatchPublished
from bus_core.client.drafts import make_draft
from bus_core.client.outbox import MAX_QUEUED_BYTES, Outbox, pack
from bus_core.client.protocol import Call
from bus_core.errors import BusError, NotStoredError


class Producer:
    """Sends whatever has gathered while the previous batch was on its way, so nothing lingers.

    It is safe across threads. It belongs to the process that made it.
    """

    def __init__(self, send: Callable[[Call[BatchPublished]], BatchPublished]) -> None:
        self._send = send
        self._outbox = Outbox()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._closed = False
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._deliver, name="bus-producer", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(
        self,
        topic: str,
        payload: object = b"",
        *,
        key: str | None = None,
        id: str | None = None,
        tags: dict[str, str] | None = None,
        event_time: int | str | datetime | None = None,
        content_type: str | None = None,
    ) -> None:
        """Queues a message. It waits only while the queue is full."""
        packed = pack(make_draft(topic, payload, key, id, tags, event_time, content_type))
        outbox = self._outbox
        with self._lock:
            if not outbox.queue or outbox.nbytes > MAX_QUEUED_BYTES:
                self._make_room()
            outbox.queue.append(packed)
            outbox.nbytes += len(packed)

    def _make_room(self) -> None:
        self._check_process()
        self._changed.wait_for(lambda: self._outbox.nbytes <= MAX_QUEUED_BYTES)
        if self._outbox.stopped_by or self._closed:
            self._outbox.raise_failures()
            raise NotStoredError(
                f"The producer has stopped. {self._outbox.stopped_by or ''}".strip()
            )
        self._changed.notify_all()

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise NotStoredError("This producer was made before a fork. Make one in each process.")

    def flush(self) -> None:
        """Returns when all that was sent is on disk, or raises NotStoredError."""
        self._check_process()
        with self._lock:
            outbox = self._outbox
            sent = outbox.settled + len(outbox.queue)
            self._changed.wait_for(lambda: outbox.settled >= sent)
            outbox.raise_failures()

    def close(self) -> None:
        self._check_process()
        with self._lock:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        self._outbox.raise_failures()

    def _deliver(self) -> None:
        outbox = self._outbox
        while True:
            with self._lock:
                self._changed.wait_for(lambda: outbox.queue or self._closed)
                if not outbox.queue:
                    return
                call = outbox.next_call()
            failure = None
            try:
                self._send(call)
            except Exception as error:
                failure = error if isinstance(error, BusError) else BusError(repr(error))
            with self._lock:
                if failure:
                    outbox.refused(failure)
                else:
                    outbox.stored()
                self._changed.notify_all()
