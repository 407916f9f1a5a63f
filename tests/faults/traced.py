"""The program whose system calls test_power_loss.py checks. It says when it has had an answer.

python -m tests.faults.traced ROOT [FSYNC_TO_LEAVE_OUT]
"""

import io
import os
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bus_core import disk
from bus_core.log import archiver, spool, state
from tests.harness import FakeClock, LocalBus
from tests.subscriptions.queues import Queue


def leave_out(which):
    sync = disk.sync
    if which == "journal":
        state._PRAGMAS += "PRAGMA synchronous = NORMAL;"
    elif which == "spool":
        os.O_DSYNC = 0
    elif which:
        spared = {"folder": Path.is_dir, "draft": lambda path: path.suffix == ".draft"}[which]
        disk.sync = lambda path: spared(path) or sync(path)


def main(root, which=None):
    leave_out(which)
    archiver._STORES_AT_ONCE = 1  # A trace cannot tell which store a commit is about.
    bus = LocalBus(Path(root), FakeClock())
    bus.tick()
    pq.write_table(pa.table({"n": [1]}), report := io.BytesIO())
    queue = Queue(bus)
    steps = {
        "publish": lambda: bus.publish("a.x", "1", id="i"),
        "batch": lambda: bus.batch([{"topic": t} for t in ("a.y", "b")], producer="p", batch=1),
        "archive": lambda: bus.tick(60),
        "large": lambda: bus.publish("a.x", "x" * spool.WORTH_SPOOLING),
        "more": lambda: bus.publish("a.x", "2"),
        "ack": lambda: queue.ack(queue.receive(limit=3)),
        "nack": lambda: queue.nack(queue.receive(), dead=True),
        "rotate": bus.rotate,
        "report": lambda: bus.call("PUT", "/v1/reports/r/2027-01-02", report.getvalue()),
        "erase": lambda: bus.call("DELETE", "/v1/topics/a.y"),
        "prune": lambda: bus.call("POST", "/v1/prune", {"store": "b", "before": "1s"}),
    }
    os.write(1, b"begin")
    for name, step in steps.items():
        step()
        os.write(1, f"answered {name}".encode())
    bus.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
