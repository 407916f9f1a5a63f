"""Reading a history into Python. Our server is restarted first, so that it reads sealed files."""

from collections.abc import Iterator
from functools import partial

from benchmarks.results import Row, against, rates_by_thirds
from benchmarks.sides.bus import Bus
from benchmarks.sides.redis import Redis
from benchmarks.sides.side import of_peers
from benchmarks.workloads import CHOSEN, Workload


def _as_messages(bus: Bus, count: int) -> list[float]:
    payloads: list[bytes] = []

    def read() -> Iterator[int]:
        for page in bus.client.pages(follow=False):
            payloads.extend([message.payload for message in page.messages()])
            yield page.rows

    bus.restart()
    rates = rates_by_thirds(read(), count)
    bus.workload.verify(payloads)
    return rates


def _as_arrow(bus: Bus, count: int) -> list[float]:
    columns = []

    def read() -> Iterator[int]:
        for page in bus.client.pages(follow=False):
            columns.append(page.arrow()["payload"])
            yield page.rows

    bus.restart()
    rates = rates_by_thirds(read(), count)
    bus.workload.verify([payload for column in columns for payload in column.to_pylist()])
    return rates


def _xread(redis: Redis, count: int) -> list[float]:
    redis.fill(count)
    groups, payloads = redis.stream_groups(), list[bytes]()

    def read() -> Iterator[int]:
        for names, each in groups:
            places = {name.encode(): b"0" for name in names}
            while streams := redis.client.xread(places, count=each):
                for name, entries in streams:
                    payloads.extend([fields[b"payload"] for _, fields in entries])
                    places[name] = entries[-1][0]
                yield sum(len(entries) for _, entries in streams)

    rates = rates_by_thirds(read(), count)
    redis.workload.verify(payloads)
    return rates


def _rows(workload: Workload, scale: float) -> list[Row]:
    count = workload.amount(1_000_000 * scale)
    with Bus(workload) as bus:
        bus.fill(count)
        messages, arrow = _as_messages(bus, count), _as_arrow(bus, count)
    peers = of_peers(partial(_xread, count=count), Redis(workload))
    return [
        against(workload.title(work), "msg/s", ours, peers, at_least=workload.target(ratio))
        for work, ours, ratio in (
            ("Replay as messages", messages, 2),
            ("Replay as Arrow", arrow, 4),
        )
    ]


def run(scale: float) -> list[Row]:
    return [row for workload in CHOSEN.workloads for row in _rows(workload, scale)]
