"""Mixed load for a long time, to see that the server's memory and descriptors stay flat.

python -m tests.faults.soak MINUTES
"""

import itertools
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.events import Events
from tests.harness import Server

CONFIG = """
retention = "2min"

[[subscriptions]]
name = "shared"
topics = ["events.*"]

[[subscriptions]]
name = "keyed"
topics = ["orders.*"]
mode = "key_shared"
backoff = "100ms"
"""


def loads():
    """Each with the pause between its calls."""
    events, numbers = Events(), itertools.count()

    def order(bus):
        n = next(numbers)
        bus.publish(f"orders.{n % 50}", {"n": n}, key=str(n % 500), id=str(n))

    def consume(name):
        def receive(bus):
            with bus.subscription(name).receive(timeout=1, limit=5000) as batch:
                for message in batch:
                    if message.seq % 997 == 0 and message.attempt == 1:
                        message.nack()

        return receive

    return [
        (0.1, lambda bus: bus.publish_batch(events.arrow(1000, topics=100))),
        (0.02, order),
        (0.1, consume("shared")),
        (0.1, consume("keyed")),
        (0.05, lambda bus: bus.page("orders.*", start="now", wait=1)),
        (5, lambda bus: list(bus.pages("events.7", start="1min", follow=False))),
        (10, lambda bus: bus.sql("SELECT topic, count(*) FROM messages GROUP BY ALL")),
        (45, lambda bus: bus.rotate()),
        (100, lambda bus: bus.erase("orders.*", key="7")),
    ]


def main(minutes):
    stop, samples = threading.Event(), []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(loads())) as pool:
        server = Server(Path(folder) / "bus", config=CONFIG).start()

        def repeat(pause, call):
            with server.client(retry_for=0) as bus:
                while not stop.wait(pause):
                    call(bus)

        jobs = [pool.submit(repeat, *load) for load in loads()]
        try:
            deadline, worker = time.monotonic() + 60 * minutes, server.worker
            while not stop.wait(1) and time.monotonic() < deadline:
                samples.append((worker.memory_info().rss >> 20, worker.num_fds()))
            print(f"{server.client().status().last_seq} messages in {minutes:g} minutes")
            stop.set()
            for job in jobs:
                job.result()
        finally:
            stop.set()
            server.kill()
    size = len(samples) // 4
    quarters = [samples[n * size : (n + 1) * size] for n in range(4)]
    memory, descriptors = ([statistics.median(s[i] for s in q) for q in quarters] for i in (0, 1))
    print(f"Medians by quarter: {memory} MiB, {descriptors} descriptors")
    # In the first quarter, the caches and the store are still filling.
    return memory[3] > 1.15 * memory[1] or descriptors[3] > descriptors[1] + 8


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1])))
