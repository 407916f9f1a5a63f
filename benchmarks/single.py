"""One message a request, on 64 connections."""

from dataclasses import replace
from functools import partial

from benchmarks.results import Row, against
from benchmarks.sides.bus import Bus
from benchmarks.sides.ntfy import Ntfy
from benchmarks.sides.redis import Redis
from benchmarks.sides.side import Side, of_peers
from benchmarks.workloads import CHOSEN, PLAIN, Workload

CONNECTIONS = 64


def _rates(side: Side, seconds: float) -> list[float]:
    traffic = side.traffic(side.encode_singly(side.source), 1, CONNECTIONS)
    traffic.send(CONNECTIONS)
    return traffic.sustain(seconds)


def _row(workload: Workload, scale: float) -> Row:
    measure = partial(_rates, seconds=scale * (4.5 if workload is PLAIN else 1.2))
    with Bus(workload) as bus:
        ours = measure(bus)
    ntfy = {} if workload.random else of_peers(measure, Ntfy(workload))
    redis = of_peers(measure, Redis(workload))
    work = workload.title(f"One message a request, {CONNECTIONS} connections")
    row = against(work, "msg/s", ours, ntfy, at_least=workload.target(6))
    return replace(row, others={f"{name} (not HTTP)": rates for name, rates in redis.items()})


def run(scale: float) -> list[Row]:
    return [_row(workload, scale) for workload in CHOSEN.workloads]
