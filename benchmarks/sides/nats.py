"""NATS JetStream, in one stream on file storage. It acknowledges without an fsync."""

import asyncio
import socket
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

import nats
from nats.js.api import StorageType

from benchmarks.events import TAG
from benchmarks.processes import Running, running
from benchmarks.programs import program
from benchmarks.sides.side import BatchSide
from benchmarks.traffic import PATIENCE, Layout, receive, stamped
from benchmarks.workloads import PREFIX, Columns

STREAM = "events"
HEADERS = {"key": "key", "id": "Nats-Msg-Id"}


class Nats(BatchSide):
    name = "NATS (no fsync)"
    _inbox = b""

    def start(self) -> AbstractContextManager[Running]:
        server = [program("nats-server"), "--jetstream", "--addr", "127.0.0.1"]
        return running(lambda port, folder: [*server, "--port", port, "--store_dir", folder])

    def prepare(self) -> None:
        self.run = self._resources.enter_context(asyncio.Runner()).run
        client = self.run(nats.connect(f"nats://127.0.0.1:{self.server.port}"))
        self._resources.callback(lambda: self.run(client.close()))
        self.client = client.jetstream(timeout=PATIENCE)
        self.run(
            self.client.add_stream(name=STREAM, subjects=[f"{PREFIX}*"], storage=StorageType.FILE)
        )

    def count(self) -> int:
        return self.run(self.client.stream_info(STREAM)).state.messages

    def connect(self) -> socket.socket:
        connection = super().connect()
        connection.sendall(b'CONNECT {"verbose":false,"headers":true}\r\n')
        connection.sendall(b"SUB inbox.%d 1\r\nPING\r\n" % connection.fileno())
        greeting = b""
        while b"PONG" not in greeting:
            greeting += receive(connection)
        return connection

    def next_request(self, requests: Iterator[bytes], connection: int) -> bytes:
        self._inbox = b"inbox.%d" % connection
        return next(requests)

    def answered(self, received: bytes) -> bool:
        if b"error" in received or b"-ERR" in received:
            raise RuntimeError(f"A message was refused: {received!r}")
        return b"}\r\n" in received

    def single(self, widths: dict[str, int]) -> Layout:
        headers: list[bytes | str] = [f"NATS/1.0\r\n{': '.join(TAG)}\r\n".encode()]
        for name, header in HEADERS.items():
            headers += [f"{header}: ".encode(), name, b"\r\n"] if name in widths else []
        size = sum(widths[part] if isinstance(part, str) else len(part) for part in headers) + 2
        sizes = b" %d %d\r\n" % (size, size + widths["payload"])
        return [f"HPUB {PREFIX}".encode(), "topic", sizes, *headers, b"\r\n", "payload", b"\r\n"]

    def encode(self, batches: Iterable[Columns]) -> Iterator[bytes]:
        """A stream stores in order, so only a batch's last message asks for an answer."""
        for rows in stamped(self.single, batches):
            verb, subject, rest = rows[-1].tobytes().split(b" ", 2)
            yield b"".join((rows[:-1].data, b" ".join((verb, subject, self._inbox, rest))))
