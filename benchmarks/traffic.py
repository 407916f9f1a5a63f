"""One load generator for every server: requests laid out by NumPy, sent over plain sockets.

It shares the machine with the server, so it does no work per message in Python.
"""

import select
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from benchmarks.events import Bytes
from benchmarks.workloads import Columns

SLICES = 3
PATIENCE = 120
"""Seconds without an answer, after which a server counts as stuck."""
Layout = Sequence[bytes | str]
"""One message on the wire: bytes as they are, and the names of columns."""


def stamped(
    layout: Callable[[dict[str, int]], Layout], batches: Iterable[Columns]
) -> Iterator[Bytes]:
    """Each batch with one message a row, valid until the next. `layout` gets the widths."""
    rows, places = None, {}
    for columns in batches:
        if rows is None:
            widths, blank = {name: column.shape[1] for name, column in columns.items()}, b""
            for part in layout(widths):
                if isinstance(part, str):
                    places[part] = slice(len(blank), len(blank) + widths[part])
                blank += bytes(widths[part]) if isinstance(part, str) else part
            rows = np.tile(np.frombuffer(blank, np.uint8), (len(columns["payload"]), 1))
        for name, place in places.items():
            rows[:, place] = columns[name]
        yield rows


def http_head(target: str, content_type: str, length: int) -> Layout:
    """`{name}` in the target stands for a column."""
    text = (
        f"POST {target} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {length}\r\n\r\n"
    )
    parts = text.replace("}", "{").split("{")
    return [part if index % 2 else part.encode() for index, part in enumerate(parts)]


def http_answered(received: bytes, ending: bytes = b"}") -> bool:
    """By default, for an answer that is one flat JSON object."""
    if not received.endswith(ending):
        return False
    if not received.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"A request was refused: {received!r}")
    return True


@dataclass
class Traffic:
    """Each connection has one request under way at a time."""

    connect: Callable[[], socket.socket]
    answered: Callable[[bytes], bool]
    request_for: Callable[[int], bytes]
    messages_each: int
    connections: int
    sent: int = 0

    def send(self, messages: int) -> None:
        last = self.sent + messages
        self._drive(lambda: self.sent < last)

    def sustain(self, seconds: float, settle: Callable[[], object] = lambda: None) -> list[float]:
        """Messages a second in consecutive slices of time, which share the time to `settle`."""
        marks = [(time.perf_counter(), self.sent)]

        def goes_on() -> bool:
            now, (since, sent) = time.perf_counter(), marks[-1]
            if len(marks) <= SLICES and now - since >= seconds / SLICES and self.sent > sent:
                marks.append((now, self.sent))
            return len(marks) <= SLICES

        self._drive(goes_on)
        settle()
        times, counts = np.diff(marks, axis=0).T
        # What was sent in a slice may be stored in the next, so lateness is shared by count.
        late = (time.perf_counter() - marks[-1][0]) * counts / counts.sum()
        return list(map(float, counts / (times + late)))

    def _drive(self, goes_on: Callable[[], bool]) -> None:
        with ExitStack() as stack:
            opened = (stack.enter_context(self.connect()) for _ in range(self.connections))
            sockets = {each.fileno(): each for each in opened}
            poller, received = select.poll(), dict.fromkeys(sockets, b"")
            unsent: dict[int, memoryview] = {}

            def write(number: int, data: bytes | memoryview) -> None:
                if (done := sockets[number].send(data)) < len(data):
                    unsent[number] = memoryview(data)[done:]
                poller.modify(number, select.POLLOUT if number in unsent else select.POLLIN)

            def ask(number: int) -> None:
                if goes_on():
                    self.sent += self.messages_each
                    received[number] = b""
                    write(number, self.request_for(number))
                else:
                    del received[number]
                    poller.unregister(number)

            for number, each in sockets.items():
                each.setblocking(False)
                poller.register(number)
                ask(number)
            while received:
                for number in ready(poller):
                    if number in unsent:
                        write(number, unsent.pop(number))
                    else:
                        received[number] += receive(sockets[number])
                        if self.answered(received[number]):
                            ask(number)


def ready(poller: "select.poll") -> list[int]:
    if not (events := poller.poll(PATIENCE * 1000)):
        raise TimeoutError("The server has stopped answering.")
    return [number for number, _ in events]


def receive(connection: socket.socket, most: int = 4096) -> bytes:
    if not (data := connection.recv(most)):
        raise ConnectionError("The server closed a connection.")
    return data
