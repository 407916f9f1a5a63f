"""Servers on loopback, each on a fresh folder, stopped when its `with` block ends."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

import bus_core


@dataclass
class Running:
    port: int
    folder: Path
    process: psutil.Process
    peak_memory: int = 0
    """The most that it and its children have had resident, in bytes."""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def memory(self) -> int:
        return resident(self.process)

    def peak_mebibytes(self) -> float:
        return max(self.peak_memory, self.memory()) / 2**20

    def disk(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())


def resident(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_info().rss
    return total


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(
    command: Callable[[int, Path], Sequence[object]], folder: Path | None = None
) -> Iterator[Running]:
    """`command` makes the command line from a free port and the folder."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        folder = folder or Path(scratch)
        arguments = [str(part) for part in command(port, folder)]
        child = subprocess.Popen(arguments, stdout=log, stderr=log, cwd=scratch)
        server, stopped = Running(port, folder, psutil.Process(child.pid)), threading.Event()

        def watch() -> None:
            while not stopped.wait(0.25):
                server.peak_memory = max(server.peak_memory, server.memory())

        threading.Thread(target=watch, daemon=True).start()
        try:
            while not _listens(port):
                if child.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"{arguments[0]} did not start: {log.read()}")
                time.sleep(0.01)
            yield server
        finally:
            stopped.set()
            child.terminate()
            child.wait()


@contextlib.contextmanager
def bus_server(*flags: str, folder: Path | None = None) -> Iterator[Running]:
    """`bus serve` on default settings. `folder` is its store root."""

    def command(port: int, root: Path) -> list[object]:
        where = ["--address", f"127.0.0.1:{port}", "--store-root", root]
        return [sys.executable, "-m", "bus_core", "serve", *where, *flags]

    with running(command, folder) as server:
        with bus_core.connect(server.url) as bus:
            bus.status()
        yield server
