"""Ways to harm a file, and a small bus with something of everything."""

import io
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bus_core import disk
from tests.subscriptions.queues import Queue

DAY = "2027-01-02"
SEALED = f"stores/a/{DAY}.1.duckdb"
ACTIVE = f"stores/a/{DAY}.2.duckdb"
ALL = ["a1", "b1", "a2", "b2", "a3", "b3", "a4", "b4"]
REPORT = f"reports/traffic/{DAY}.parquet"


def flip_at(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 4
    path.write_bytes(content)


def flip(path):
    """In a DuckDB file, one bit of every block, since some blocks are unused."""
    size = path.stat().st_size
    for offset in range(12_400, size, 65_536) if path.suffix == ".duckdb" else [size // 2]:
        flip_at(path, offset)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty(path):
    path.write_bytes(b"")


def delete(path):
    path.unlink()


HARMS = [flip, cut, empty, delete]


def checksums(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): disk.checksum(path) for path in files}


def parquet():
    pq.write_table(pa.table({"messages": [4]}), sink := io.BytesIO())
    return sink.getvalue()


def send(bus, *texts):
    """A text's first letter is its topic."""
    bus.batch([{"topic": text[0], "text": text} for text in texts])


def furnish(bus):
    """Seqs 1 to 4 are sealed and 5 to 8 active, `a` and `b` by turns. There is a report."""
    queue = Queue(bus)
    send(bus, "a1", "b1", "a2", "b2")
    bus.rotate()
    bus.call("PUT", f"/v1/reports/traffic/{DAY}", parquet())
    send(bus, "a3", "b3", "a4", "b4")
    bus.restart()
    return queue


def notices(bus):
    return [notice["detail"] for notice in bus.status()["notices"]]


@contextmanager
def images(monkeypatch, watched):
    """Copies of a folder as a crash would leave it before and after each flush or rename."""
    found, seen = [], []

    def photograph():
        if watched.exists() and (now := checksums(watched)) not in seen:
            seen.append(now)
            found.append(shutil.copytree(watched, watched.with_name(f"image{len(found)}")))

    def watching(step):
        def run(*arguments, **options):
            photograph()
            step(*arguments, **options)
            photograph()

        return run

    with monkeypatch.context() as patch:
        patch.setattr(disk, "sync", watching(disk.sync))
        patch.setattr(os, "replace", watching(os.replace))
        yield found


def kill(bus):
    """Leaves the files as `kill -9` would."""
    image = bus.root.with_name("killed")
    bus.core.state.alone(lambda _: shutil.copytree(bus.root, image))
    bus.close()
    shutil.rmtree(bus.root)
    image.rename(bus.root)
