"""`bus import` of 1 GB of NDJSON, beside publishing the same messages in ready Arrow batches."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import bus_core
from benchmarks.events import TAG, Events
from benchmarks.processes import bus_server
from benchmarks.results import Row, repeated

BATCH = 10_000
TOPIC = "events.0"


def _write(path: Path, batches: int) -> None:
    events = Events()
    with path.open("wb") as file:
        for _ in range(batches):
            file.write(b"\n".join(events.payloads(BATCH)) + b"\n")


def _verify(url: str, batches: int) -> None:
    with bus_core.connect(url) as bus:
        status, count = bus.status(), batches * BATCH
        if (status.messages, status.bytes) != (count, count * Events().size):
            raise RuntimeError(f"{status.messages} messages were stored, not {count}")


def _import(path: Path, batches: int) -> tuple[float, float]:
    """Messages a second, from the command's start to its exit, and its peak memory in MiB."""
    with bus_server() as server:
        command = [sys.executable, "-m", "bus_core", "import", str(path), "--url", server.url]
        command += ["--topic", TOPIC, "--tag", ":".join(TAG)]
        environ = os.environ | {"XDG_STATE_HOME": str(path.parent)}
        began, peak = time.perf_counter(), 0
        child = subprocess.Popen(command, env=environ, stdout=subprocess.DEVNULL)
        process = psutil.Process(child.pid)
        while child.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        _verify(server.url, batches)
    return batches * BATCH / seconds, peak / 2**20


def _publish(batches: int) -> float:
    """Making the batches is not counted."""
    events = Events()
    with bus_server() as server, bus_core.connect(server.url) as bus:
        ready = [events.arrow(BATCH) for _ in range(batches)]
        began = time.perf_counter()
        for batch in ready:
            bus.publish_batch(batch)
        seconds = time.perf_counter() - began
        _verify(server.url, batches)
    return batches * BATCH / seconds


def run(scale: float) -> list[Row]:
    batches = max(round(scale * 1e9 / (Events().size + 1) / BATCH), 1)
    tenth = max(batches // 10, 1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.ndjson")
        _write(path, tenth)
        small_peak = _import(path, tenth)[1]
        _write(path, batches)
        work = f"Import {path.stat().st_size / 1e9:.2g} GB of NDJSON"
        rates, peaks = zip(*(_import(path, batches) for _ in range(3)), strict=True)
    published = repeated(lambda: _publish(batches))
    return [
        Row(work, "msg/s", rates, "batch publishing", published, at_least=0.5),
        Row(f"{work}, peak memory", "MiB", peaks, "a tenth of it", [small_peak], at_most=1.25),
    ]
