"""From sending one message to a waiting reader having it, on an idle server and beside a load."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.results import Row, against, check, repeated
from benchmarks.sides.bus import Bus
from benchmarks.sides.readers import BusReader, Reader, RedisReader
from benchmarks.sides.redis import Redis
from benchmarks.sides.side import BatchSide, of_peers
from benchmarks.traffic import receive
from benchmarks.workloads import CHOSEN, PLAIN, PREFIX, Workload

LOAD = 100_000
INTERVAL = 0.005
_TOPIC = "probe"


def _percentiles(
    side: BatchSide, kind: type[Reader], percentile: float, seconds: float
) -> list[float]:
    """In milliseconds, for each of three slices of time."""
    workload, reader = side.workload, kind(side, PREFIX + _TOPIC)
    topic = np.tile(np.frombuffer(_TOPIC.encode(), np.uint8), (workload.batch, 1))
    requests = side.encode_singly(columns | {"topic": topic} for columns in workload.batches())

    def probe() -> float:
        request, answer = next(requests), b""
        reader.ask()
        time.sleep(INTERVAL)
        began = time.perf_counter()
        publisher.sendall(request)
        reader.finish()
        delay = time.perf_counter() - began
        while not side.answered(answer):
            answer += receive(publisher)
        side.sent_by_client += 1
        check("payload", request[-workload.size : -2] in reader.tail, True)
        return delay

    def one_slice() -> float:
        delays, end = [probe()], time.perf_counter() + seconds / 3
        while time.perf_counter() < end:
            delays.append(probe())
        # A stall also delays the probes that would have been sent during it.
        missed = [late for d in delays for late in np.arange(d - INTERVAL, 0, -INTERVAL)]
        return 1000 * float(np.percentile(delays + missed, percentile))

    with reader.connection, side.connect() as publisher:
        probe()
        return repeated(one_slice)


def _beside_load(
    side: BatchSide, kind: type[Reader], seconds: float
) -> tuple[list[float], list[float]]:
    """The p99s, and the rates that the load reached."""
    batch = side.workload.batch

    def paced() -> Iterator[bytes]:
        for number, request in enumerate(side.encode(side.source)):
            time.sleep(max(began + number * batch / LOAD - time.perf_counter(), 0))
            yield request

    side.fill(batch)
    traffic, began = side.traffic(paced(), batch, 4), time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(traffic.sustain, seconds)
        delays = _percentiles(side, kind, 99, seconds)
        return delays, load.result()


def _idle(workload: Workload, scale: float) -> Row:
    measure = partial(_percentiles, percentile=50, seconds=scale * (3 if workload is PLAIN else 1))
    with Bus(workload) as bus:
        ours = measure(bus, BusReader)
    peers = of_peers(partial(measure, kind=RedisReader), Redis(workload))
    return against(workload.title("Publish to a waiting reader, p50"), "ms", ours, peers, at_most=3)


def _loaded(scale: float) -> list[Row]:
    with Bus() as bus:
        ours, load = _beside_load(bus, BusReader, 6 * scale)
    peers = of_peers(lambda redis: _beside_load(redis, RedisReader, 3 * scale)[0], Redis())
    work = f"Publish to a waiting reader, p99 beside {LOAD:,} msg/s"
    return [
        Row(work, "ms", ours, at_most=25, others=peers),
        Row("The load that was reached beside it", "msg/s", load, at_least=0.95 * LOAD),
    ]


def run(scale: float) -> list[Row]:
    rows = [_idle(workload, scale) for workload in CHOSEN.workloads if workload.topics == 1]
    return rows + (_loaded(scale) if PLAIN in CHOSEN.workloads else [])
