"""Live readers on plain sockets. Each finds a page's end, size and position, and parses no more."""

import re
from abc import ABC, abstractmethod

from benchmarks.results import check
from benchmarks.sides.redis import command
from benchmarks.sides.side import Side
from benchmarks.traffic import PATIENCE
from bus_core import wire

PAGE = 10_000
_SCRATCH = memoryview(bytearray(1 << 20))
_HEAD = 2048


class Reader(ABC):
    position: str

    def __init__(self, side: Side, topic: str) -> None:
        self.connection = side.connect()
        self.topic = topic
        self.count = 0
        self.tail = b""
        """The end of the latest page, which holds its last payload."""
        self._kept = side.workload.size + 512
        self._head = b""
        self._length = 0

    def ask(self) -> None:
        self._head, self._length = b"", 0
        self.connection.sendall(self._request())

    def receive(self) -> bool:
        """Takes what has come, and says whether that ends the page."""
        if not (size := self.connection.recv_into(_SCRATCH)):
            raise ConnectionError("The server closed a reader's connection.")
        self._length += size
        self._head += _SCRATCH[: min(size, _HEAD - len(self._head))]
        self.tail = (self.tail + _SCRATCH[max(size - self._kept, 0) : size])[-self._kept :]
        if page := self._ended():
            self.count += page[0]
            self.position = page[1].decode()
        return bool(page)

    def finish(self) -> None:
        while not self.receive():
            pass

    @abstractmethod
    def _request(self) -> bytes: ...

    @abstractmethod
    def _ended(self) -> tuple[int, bytes] | None:
        """A whole page's number of messages, and the position after it."""


class BusReader(Reader):
    position = "earliest"
    _HEADERS = re.compile(rb"(content-length|bus-count|bus-cursor): (\S+)")

    def _request(self) -> bytes:
        query = f"topic={self.topic}&from={self.position}&limit={PAGE}&wait={PATIENCE}"
        head = f"GET /v1/messages?{query} HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: {wire.ARROW}"
        return f"{head}\r\n\r\n".encode()

    def _ended(self) -> tuple[int, bytes] | None:
        head, whole, _ = self._head.partition(b"\r\n\r\n")
        if not whole:
            return None
        check("answer to a read", head[:12], b"HTTP/1.1 200")
        headers = dict(self._HEADERS.findall(head))
        if self._length < len(head + whole) + int(headers[b"content-length"]):
            return None
        return int(headers[b"bus-count"]), headers[b"bus-cursor"]


class RedisReader(Reader):
    """The answer to a PING that follows the XREAD marks the page's end."""

    position = "0"

    def _request(self) -> bytes:
        limits = ("COUNT", str(PAGE), "BLOCK", str(PATIENCE * 1000))
        return command("XREAD", *limits, "STREAMS", self.topic, self.position) + command("PING")

    def _ended(self) -> tuple[int, bytes] | None:
        if not self.tail.endswith(b"\r\n+PONG\r\n"):
            return None
        last_id = self.tail[self.tail.rindex(b"*2\r\n$") :].split(b"\r\n", 3)[2]
        return int(self._head.split(b"\r\n", 5)[4][1:]), last_id
