"""The server's start with a year of daily files, in one store and in ten, and the command's."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bus_core
from benchmarks.events import Events
from benchmarks.processes import bus_server
from benchmarks.results import Row, check, repeated, seconds, tenfold
from bus_core.bus import Bus
from bus_core.clock import Clock
from bus_core.log.commit import Publish
from bus_core.settings import load_settings
from bus_core.times import SECOND
from bus_core.wire import arrow
from bus_core.wire.decode import decode_batch

_DAY = 86_400
_EACH = 100
"""Messages in a file."""


class _Past(Clock):
    def __init__(self, days_ago: int) -> None:
        self.days_ago = self._first = days_ago

    def wall_ns(self) -> int:
        return super().wall_ns() - self.days_ago * _DAY * SECOND

    def monotonic(self) -> float:
        return super().monotonic() + (self._first - self.days_ago) * _DAY


def _live_through(root: Path, days: int, stores: int) -> None:
    """In this process, since a real server cannot be given another clock."""
    flags = {"store_root": str(root), "stores": [{"name": "{topic}", "topics": ["*"]}]}
    clock, events = _Past(days), Events()
    with Bus(load_settings(flags, environ={}), clock) as bus:
        while clock.days_ago:
            body = arrow.encode(events.arrow(_EACH * stores, stores))
            bus.log.publish(Publish(decode_batch(body, None, bus.settings.max_message_size)))
            bus.log.rotate(None)
            clock.days_ago -= 1


def _python(*arguments: str) -> list[float]:
    command = [sys.executable, *arguments]
    return repeated(
        lambda: 1000 * seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    )


def _measure(days: int, stores: int) -> tuple[list[float], list[float], list[float]]:
    """Milliseconds until the server has answered, and for `bus status` and `bus publish`."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        _live_through(root, days, stores)

        def start() -> float:
            began = time.perf_counter()
            with bus_server(folder=root) as server, bus_core.connect(server.url) as bus:
                taken, status = time.perf_counter() - began, bus.status()
            check("files", (status.files, status.messages), (days * stores, days * stores * _EACH))
            return 1000 * taken

        starts = repeated(start)
        with bus_server(folder=root) as server:
            status = _python("-m", "bus_core", "status", "--url", server.url)
            publish = _python("-m", "bus_core", "publish", "--url", server.url, "events.0", "text")
    return starts, status, publish


def run(scale: float) -> list[Row]:
    days = max(round(365 * scale), 1)
    starts, statuses, publishes = zip(_measure(days, 1), _measure(days, 10), strict=True)
    files = f"with {days} days of files in 10 stores"
    return [
        tenfold(f"Server's start {files}", "ms", *starts),
        tenfold(f"`bus status` {files}", "ms", *statuses),
        tenfold(f"`bus publish` {files}", "ms", *publishes),
        Row(
            "`bus --version`",
            "ms",
            _python("-m", "bus_core", "--version"),
            "Python alone",
            _python("-c", ""),
        ),
    ]
