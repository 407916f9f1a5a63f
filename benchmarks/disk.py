"""Every byte in a server's folder, divided by its messages. It hardly varies, so it is run once."""

from functools import partial

from benchmarks.results import Row, against
from benchmarks.sides.bus import Bus
from benchmarks.sides.nats import Nats
from benchmarks.sides.redis import Redis
from benchmarks.sides.side import BatchSide, of_peers
from benchmarks.workloads import CHOSEN, Workload


def _bytes_each(side: BatchSide, count: int) -> list[float]:
    side.fill(count)
    return [side.disk() / count]


def _row(workload: Workload, scale: float) -> Row:
    measure = partial(_bytes_each, count=workload.amount(1_000_000 * scale))
    with Bus(workload) as bus:
        ours = measure(bus)
    peers = of_peers(measure, Redis(workload), Nats(workload))
    work = workload.title("Disk per message")
    return against(work, "bytes", ours, peers, at_most=workload.target(0.5))


def run(scale: float) -> list[Row]:
    return [_row(workload, scale) for workload in CHOSEN.workloads]
