"""Durable batch publishing, sustained, and for us counted until a rotation has sealed it all."""

from functools import partial

from benchmarks.results import Row, against, check
from benchmarks.sides.bus import Bus
from benchmarks.sides.nats import Nats
from benchmarks.sides.redis import Redis
from benchmarks.sides.side import BatchSide, of_peers
from benchmarks.workloads import CHOSEN, PLAIN, Workload
from bus_core import wire

HEADLINE_SECONDS = 30
FORMAT_SECONDS = 4.5
VARIANT_SECONDS = 2


def _rates(side: BatchSide, seconds: float) -> list[float]:
    traffic = side.batches()
    traffic.send(side.workload.batch)
    return traffic.sustain(seconds, side.settle)


def _ours(workload: Workload, form: str, seconds: float) -> tuple[list[float], float]:
    """The rates, and the server's peak memory in MiB."""
    with Bus(workload, form) as bus:
        rates = _rates(bus, seconds)
        peak = bus.server.peak_mebibytes()
        stored = [message.payload for message in bus.client.read(limit=workload.batch)]
        check("first payloads", stored, list(workload.payloads(workload.batch)))
    return rates, peak


def _rows(workload: Workload, scale: float) -> list[Row]:
    seconds = scale * (VARIANT_SECONDS if workload.label else HEADLINE_SECONDS)
    rates, peak = _ours(workload, wire.ARROW, seconds)
    peers = of_peers(partial(_rates, seconds=seconds), Redis(workload), Nats(workload))
    work = workload.title(f"Publish in batches of {workload.batch}, Arrow")
    rows = [against(work, "msg/s", rates, peers, at_least=workload.target(2))]
    if workload is PLAIN:
        rows.append(Row(f"{work}, server's peak memory", "MiB", [peak], at_most=1024))
        for name, form in (("MessagePack", wire.MSGPACK), ("NDJSON", wire.NDJSON)):
            rates, _ = _ours(workload, form, scale * FORMAT_SECONDS)
            rows.append(
                against(f"Publish in batches of {workload.batch}, {name}", "msg/s", rates, peers)
            )
    return rows


def run(scale: float) -> list[Row]:
    return [row for workload in CHOSEN.with_bulk for row in _rows(workload, scale)]
