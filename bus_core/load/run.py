"""Publishers and subscribers at work, a thread each."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from itertools import chain, count
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from bus_core.client.blocking import Client
from bus_core.load.meter import Flow, Meter, Reading
from bus_core.load.plan import Plan

_POLL = 0.25
"""How long a subscriber waits at a time, and so how soon it sees that the run is over."""


class Report(Struct):
    """A publish is timed to its acknowledgement, and a receipt from when it was sent."""

    seconds: float
    published: Flow
    received: Flow


class Run:
    """Leaving its block stops the threads, and deletes the subscriptions that it made."""

    def __init__(self, bus: Client, plan: Plan) -> None:
        self._bus, self._plan = bus, plan
        self._published, self._received = Meter(), Meter()
        self._stopped = threading.Event()
        self._last_seq: int | None = None
        """Where subscribers end. It is known once publishing is over."""
        self._publishing_took = self._last_receipt = self._took = 0.0

    def __enter__(self) -> Self:
        plan = self._plan
        with ExitStack() as stack:
            prepare = {
                pattern: self._subscriber(pattern, f"{plan.name}-{number}", stack)
                for number, pattern in enumerate(dict.fromkeys(plan.subscriber_patterns))
            }
            sources = [plan.batches(number) for number in range(plan.publishers)]
            # The first batch pays for imports and buffers, so it is made before the clock starts.
            ready = [chain([next(batches)], batches) for batches in sources]
            pool = stack.enter_context(ThreadPoolExecutor(plan.publishers + plan.subscribers))
            stack.callback(self._stop)
            self._began = time.monotonic()
            self._subscribers = [pool.submit(prepare[each]) for each in plan.subscriber_patterns]
            self._publishers = [pool.submit(self._publish, *each) for each in enumerate(ready)]
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def _stop(self) -> None:
        self._took = self._elapsed()
        self._stopped.set()

    def _subscriber(self, pattern: str, name: str, stack: ExitStack) -> Callable[[], None]:
        """Fixes where it starts before anything is published."""
        cursor = self._bus.page(pattern, start="now").cursor
        if not self._plan.ack:
            return partial(self._read, pattern, cursor)
        subscription = self._bus.subscription(name)
        subscription.configure(pattern, start="now")
        stack.callback(subscription.delete)
        return partial(self._consume, name)

    def _publish(self, publisher: int, batches: Iterator[pa.RecordBatch]) -> None:
        plan, size = self._plan, self._plan.batch_size
        for turn, batch in zip(count(publisher, plan.publishers), batches):
            due = turn * size / plan.rate if plan.rate else 0
            if turn and max(due, self._elapsed()) >= plan.duration:
                return
            if self._stopped.wait(due - self._elapsed()):
                return
            sent = time.time_ns()
            if size == 1:
                topic, payload, kind = (
                    batch[c][0].as_py() for c in ("topic", "payload", "content_type")
                )
                self._bus.publish(topic, payload, tags=plan.tags, content_type=kind)
            else:
                self._bus.publish_batch(batch.append_column("transmit_ns", pa.repeat(sent, size)))
            self._published.add(size, size * plan.size, np.array([time.time_ns() - sent]))

    def _count(self, size: int, latencies_ns: NDArray[np.int64]) -> None:
        self._received.add(len(latencies_ns), size, latencies_ns)
        self._last_receipt = self._elapsed()

    def _read(self, pattern: str, cursor: str) -> None:
        while not self._stopped.is_set():
            last_seq = self._last_seq
            page = self._bus.page(pattern, start=cursor, wait=_POLL if last_seq is None else 0)
            cursor, now = page.cursor, time.time_ns()
            if page.rows:
                rows = page.arrow()
                sent = np.asarray(pc.coalesce(rows["transmit_ns"], rows["receive_ns"]))
                self._count(pc.sum(rows["size"]).as_py(), now - sent)
            if last_seq is not None and (not page.rows or rows["seq"][-1].as_py() >= last_seq):
                return

    def _consume(self, name: str) -> None:
        subscription = self._bus.subscription(name)
        while not self._stopped.is_set():
            last_seq = self._last_seq
            with subscription.receive(timeout=_POLL if last_seq is None else 0) as batch:
                now, messages = time.time_ns(), list(batch)
            sent = np.array([each.transmit_ns or each.receive_ns for each in messages], np.int64)
            if messages:
                self._count(sum(each.size for each in messages), now - sent)
            if last_seq is not None and (not messages or messages[-1].seq >= last_seq):
                return

    def _wait(self, awaited: list[Future[None]], until: float) -> bool:
        """Whether they ended in time. It raises what any thread has raised."""
        ended = not wait(awaited, max(until - self._elapsed(), 0), FIRST_EXCEPTION).not_done
        for thread in (*self._publishers, *self._subscribers):
            if thread.done():
                thread.result()
        return ended

    def _advance(self, until: float) -> bool:
        """Lets the run go on until that many seconds have passed. Returns whether it is over."""
        if self._last_seq is None:
            ended = self._wait(self._publishers, until)
            time.sleep(max(min(until, self._plan.duration) - self._elapsed(), 0) if ended else 0)
            if not ended or until < self._plan.duration:
                return False
            self._publishing_took = self._elapsed()
            self._last_seq = self._bus.status().last_seq
        return self._wait(self._subscribers, until)

    def each_second(self) -> Iterator[Report]:
        """Goes on past the duration while subscribers catch up."""
        since, published, received = 0.0, Reading(), Reading()
        while not self._advance(int(since) + 1):
            now, readings = self._elapsed(), (self._published.reading, self._received.reading)
            flows = (
                (readings[0] - published).flow(now - since),
                (readings[1] - received).flow(now - since),
            )
            yield Report(round(now, 3), *flows)
            since, (published, received) = now, readings

    def total(self) -> Report:
        """For when the block has been left."""
        publishing = self._publishing_took or self._took
        receiving = max(publishing, self._last_receipt)
        flows = self._published.reading.flow(publishing), self._received.reading.flow(receiving)
        return Report(round(receiving, 3), *flows)
