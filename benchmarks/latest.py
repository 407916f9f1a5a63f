"""`last:1` over 10,000 topics, whose last messages lie scattered through sealed files."""

import numpy as np

from benchmarks.results import Row, check, tenfold
from benchmarks.sides.bus import Bus
from benchmarks.workloads import Workload

TOPICS = 10_000


def _milliseconds(topics: int, each: int) -> list[float]:
    """Each topic gets `each` messages in a row, and then falls silent."""
    workload = Workload(topics=topics)
    numerals = np.array([name[-5:].encode() for name in workload.names]).view(np.uint8)
    spread = numerals.reshape(topics, -1).repeat(each, axis=0)
    with Bus(workload) as bus:
        parts = np.split(spread, len(spread) // workload.batch)
        batches = (next(bus.source) | {"topic": part} for part in parts)
        bus.traffic(bus.encode(batches), workload.batch, 1).send(len(spread))
        bus.settle()

        def read() -> None:
            found = [(m.topic, m.topic_seq) for m in bus.client.read(start="last:1", follow=False)]
            check("last messages", found, expected)

        expected = [(name, each) for name in workload.names]
        return bus.cold_milliseconds(read)


def run(scale: float) -> list[Row]:
    topics = min(max(round(scale * 100), 1) * 100, TOPICS)
    work = f"`last:1` over {topics:,} topics of 100 messages"
    return [tenfold(work, "ms", _milliseconds(topics, 10), _milliseconds(topics, 100))]
