"""One topic to 100 live readers. The publisher stays at most ten batches ahead of the slowest."""

import select
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain

from benchmarks.results import Row, against, check, rates_by_thirds
from benchmarks.sides.bus import Bus
from benchmarks.sides.readers import BusReader, Reader, RedisReader
from benchmarks.sides.redis import Redis
from benchmarks.sides.side import BatchSide, of_peers
from benchmarks.traffic import ready
from benchmarks.workloads import CHOSEN, Workload

READERS = 100
LEAD = 10


def _deliveries(readers: list[Reader], count: int) -> Iterator[int]:
    poller, by_number = select.poll(), {reader.connection.fileno(): reader for reader in readers}
    for number in by_number:
        poller.register(number, select.POLLIN)
    while True:
        for number in ready(poller):
            reader = by_number[number]
            before = reader.count
            if reader.receive():
                if reader.count < count:
                    reader.ask()
                yield reader.count - before


def _rates(side: BatchSide, kind: type[Reader], count: int) -> list[float]:
    workload = side.workload
    readers = [kind(side, workload.names[0]) for _ in range(READERS)]
    requests = side.encode(side.source)
    first = next(requests)  # It sets the generator up, which is not to be timed.

    def paced() -> Iterator[bytes]:
        for number, request in enumerate(chain([first], requests)):
            while min(reader.count for reader in readers) < (number - LEAD) * workload.batch:
                if readers[0].connection.fileno() < 0:
                    return
                time.sleep(0.002)
            yield request

    with ThreadPoolExecutor(1) as pool, ExitStack() as connections:
        for reader in readers:
            connections.enter_context(reader.connection)
            reader.ask()
        time.sleep(0.2)
        publishing = pool.submit(side.traffic(paced(), workload.batch, 1).send, count)
        rates = rates_by_thirds(_deliveries(readers, count), count * READERS)
        publishing.result()
    *_, last = workload.payloads(count)
    check("readers' ends", {(r.count, last in r.tail) for r in readers}, {(count, True)})
    return rates


def _row(workload: Workload, scale: float) -> Row:
    count = workload.amount(150_000 * scale)
    with Bus(workload) as bus:
        ours = _rates(bus, BusReader, count)
    peers = of_peers(partial(_rates, kind=RedisReader, count=count), Redis(workload))
    work = workload.title(f"One topic to {READERS} live readers")
    return against(work, "deliveries/s", ours, peers, at_least=workload.target(2))


def run(scale: float) -> list[Row]:
    return [_row(workload, scale) for workload in CHOSEN.workloads if workload.topics == 1]
