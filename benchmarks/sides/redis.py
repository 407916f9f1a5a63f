"""Redis Streams, with an fsync before each answer. A topic is a stream, and a tag is a field."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import redis
from redis.utils import HIREDIS_AVAILABLE

from benchmarks.events import TAG
from benchmarks.processes import Running, running
from benchmarks.programs import program
from benchmarks.results import check
from benchmarks.sides.side import BatchSide
from benchmarks.traffic import PATIENCE, Layout, stamped
from benchmarks.workloads import PREFIX, Columns

_SETTINGS = {
    "bind": "127.0.0.1",
    "appendonly": "yes",
    "appendfsync": "always",
    "auto-aof-rewrite-percentage": "0",
    "save": "",
}


def _bulk(*words: str) -> bytes:
    return "".join(f"${len(word)}\r\n{word}\r\n" for word in words).encode()


def command(*words: str) -> bytes:
    return b"*%d\r\n" % len(words) + _bulk(*words)


class Redis(BatchSide):
    name = "Redis"

    def start(self) -> AbstractContextManager[Running]:
        flags = [part for name, value in _SETTINGS.items() for part in (f"--{name}", value)]
        server = program("redis-server")
        return running(lambda port, folder: [server, "--port", port, "--dir", folder, *flags])

    def prepare(self) -> None:
        check("state of hiredis", HIREDIS_AVAILABLE, True)
        self.client: Any = self._resources.enter_context(
            redis.Redis("127.0.0.1", self.server.port, socket_timeout=PATIENCE, protocol=2)
        )

    def count(self) -> int:
        pipeline = self.client.pipeline(transaction=False)
        for name in self.client.keys():  # noqa: SIM118
            pipeline.xlen(name)
        return sum(pipeline.execute())

    def stream_groups(self) -> list[tuple[list[str], int]]:
        """Streams to read together, and the COUNT, which is per stream, that makes one batch."""
        names, batch = self.workload.names, self.workload.batch
        together = min(-(-batch * len(names) // self.count()), len(names))
        firsts = range(0, len(names), together)
        return [(names[first : first + together], max(batch // together, 1)) for first in firsts]

    def disk(self) -> int:
        """After a rewrite, which compresses the append-only file."""
        self.client.bgrewriteaof()
        while (state := self.client.info("persistence"))["aof_rewrite_in_progress"]:
            time.sleep(0.05)
        check("rewrite", (state["aof_rewrites"], state["aof_last_bgrewrite_status"]), (1, "ok"))
        return self.server.disk()

    def answered(self, received: bytes) -> bool:
        if received.startswith(b"-"):
            raise RuntimeError(f"A command was refused: {received!r}")
        return received == b"+OK\r\n" or received.count(b"\r\n") == 2

    def single(self, widths: dict[str, int]) -> Layout:
        fields = [name for name in widths if name != "topic"]
        parts: list[bytes | str] = [b"*%d\r\n" % (5 + 2 * len(fields)), _bulk("XADD")]
        parts += [f"${len(PREFIX) + widths['topic']}\r\n{PREFIX}".encode(), "topic", b"\r\n"]
        parts.append(_bulk("*", *TAG))
        for name in fields:
            parts += [_bulk(name), b"$%d\r\n" % widths[name], name, b"\r\n"]
        return parts

    def encode(self, batches: Iterable[Columns]) -> Iterator[bytes]:
        quiet, confirm = (command("CLIENT", "REPLY", state) for state in ("OFF", "ON"))
        return (b"".join((quiet, rows.data, confirm)) for rows in stamped(self.single, batches))
