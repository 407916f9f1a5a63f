"""ntfy, with its cache in a SQLite file that is as durable as ours: WAL, and an fsync a commit."""

import sqlite3
from contextlib import AbstractContextManager, closing
from pathlib import Path

from benchmarks.events import TAG
from benchmarks.processes import Running, running
from benchmarks.programs import program
from benchmarks.sides.side import Side
from benchmarks.traffic import Layout, http_answered, http_head

_CACHE = "cache.db"


def _command(port: int, folder: Path) -> list[object]:
    (config := folder / "server.yml").touch()
    settings = {
        "config": config,
        "listen-http": f"127.0.0.1:{port}",
        # In the file's name, the settings reach every connection of ntfy's pool.
        "cache-file": f"{folder / _CACHE}?_journal_mode=WAL&_synchronous=FULL&_busy_timeout=60000",
        "visitor-request-limit-exempt-hosts": "127.0.0.1",
        "message-size-limit": "16K",
        "log-level": "error",
    }
    return [program("ntfy"), "serve", *(f"--{name}={value}" for name, value in settings.items())]


class Ntfy(Side):
    """It takes text alone, and has no key or id, so those go as further tags."""

    name = "ntfy"

    def start(self) -> AbstractContextManager[Running]:
        return running(_command)

    def prepare(self) -> None:
        self._cache = self._resources.enter_context(
            closing(sqlite3.connect(self.server.folder / _CACHE))
        )

    def count(self) -> int:
        return int(self._cache.execute("SELECT count(*) FROM messages").fetchone()[0])

    def answered(self, received: bytes) -> bool:
        """It echoes the message, and a long answer comes in chunks."""
        chunked = b"Transfer-Encoding: chunked" in received
        return http_answered(received, b"\r\n0\r\n\r\n" if chunked else b"}\n")

    def single(self, widths: dict[str, int]) -> Layout:
        target = f"/events-{{topic}}?tags={':'.join(TAG)}" + (
            ",{key},{id}" if "id" in widths else ""
        )
        return [*http_head(target, "text/plain", widths["payload"]), "payload"]
