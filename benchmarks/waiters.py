"""Batch publishing while 10,000 long-polls wait on other topics, and the memory that they take."""

import resource
import time
from contextlib import ExitStack

from benchmarks.results import Row, check
from benchmarks.sides.bus import Bus
from benchmarks.sides.readers import BusReader
from benchmarks.traffic import PATIENCE
from benchmarks.workloads import CHOSEN, PLAIN, Workload
from bus_core.message import Draft

WAITERS = 10_000
_AT_ONCE = 500


def _await_waiters(bus: Bus, count: int) -> None:
    deadline = time.monotonic() + PATIENCE
    while (waiting := bus.client.status().waiters) < count and time.monotonic() < deadline:
        time.sleep(0.01)
    check("number of waiting polls", waiting, count)


def _measure(workload: Workload, count: int, seconds: float) -> tuple[list[float], float]:
    """The rates of publishing, and the server's MiB with the polls waiting.

    Every second poll is on a glob. At the end each is sent a message, which it must get.
    """
    topics = [f"waiting.{number}.new" for number in range(count)]
    with Bus(workload) as bus, ExitStack() as connections:
        readers = []
        for number, topic in enumerate(topics, 1):
            readers.append(BusReader(bus, topic if number % 2 else topic.replace("new", "*")))
            connections.enter_context(readers[-1].connection)
            readers[-1].ask()
            if number % _AT_ONCE == 0 or number == count:
                _await_waiters(bus, number)
        memory = bus.server.peak_mebibytes()
        traffic = bus.batches()
        traffic.send(workload.batch)
        rates = traffic.sustain(seconds, bus.settle)
        _await_waiters(bus, count)
        payloads = list(workload.payloads(count))
        if drafts := [Draft(t, payload=p) for t, p in zip(topics, payloads, strict=True)]:
            bus.sent_by_client += bus.client.publish_batch(drafts).count
        for reader, payload in zip(readers, payloads, strict=True):
            reader.finish()
            check("answer to a waiting poll", (reader.count, payload in reader.tail), (1, True))
    return rates, memory


def _rows(workload: Workload, scale: float) -> list[Row]:
    count, seconds = max(round(WAITERS * scale), 1), scale * (4.5 if workload is PLAIN else 2)
    alone, _ = _measure(workload, 0, seconds)
    rates, memory = _measure(workload, count, seconds)
    work = workload.title(f"Batch publish beside {count:,} waiting readers")
    rows = [Row(work, "msg/s", rates, "with none", alone, at_least=0.8)]
    if workload is PLAIN:
        rows.append(Row(f"Server's memory with {count:,} waiting", "MiB", [memory], at_most=600))
    return rows


def run(scale: float) -> list[Row]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most % 2**63, 2 * WAITERS), most))
    # Of the variants, only the number of topics bears on the work of finding whom to wake.
    chosen = [each for each in CHOSEN.workloads if each is PLAIN or each.topics == WAITERS]
    return [row for workload in chosen for row in _rows(workload, scale)]
