"""Batches messages in a background thread."""

import os
import threading
from datetime import datetime
from typing import Self

from bus_core.client.drafts import make_draft
from bus_core.client.outbox import MAX_QUEUED_BYTES, Outbox, pack
from bus_core.client.protocol import Sender
from bus_core.errors import NotStoredError


class Producer:
    """Sends whatever has gathered while the previous batch was on its way, so nothing lingers.

    It is safe across threads. It belongs to the process that made it.
    """

    def __init__(self, client: Sender) -> None:
        self._client = client
        self._outbox = Outbox()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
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
                self._check_process()
                self._changed.wait_for(outbox.has_room)
                self._changed.notify_all()
            outbox.add(packed)

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise NotStoredError("This producer was made before a fork. Make one in each process.")

    def flush(self) -> None:
        """Returns when all that was sent is on disk, or raises NotStoredError."""
        self._check_process()
        with self._lock:
            self._changed.wait_for(self._outbox.flushed())
            self._outbox.raise_failures()

    def close(self) -> None:
        self._check_process()
        with self._lock:
            self._outbox.closed = True
            self._changed.notify_all()
        self._thread.join()
        self._outbox.raise_failures()

    def _deliver(self) -> None:
        outbox = self._outbox
        while True:
            with self._lock:
                self._changed.wait_for(lambda: outbox.queue or outbox.closed)
                if not outbox.queue:
                    return
                call = outbox.next_call()
            failure = None
            try:
                self._client.send(call)
            except Exception as error:
                failure = error
            with self._lock:
                outbox.settle(failure)
                self._changed.notify_all()
