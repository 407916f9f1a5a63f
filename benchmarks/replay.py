"""Reading a whole history into Python. Ours comes from sealed files, each time after a restart."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa

from benchmarks.results import Row, against, check, repeated, seconds
from benchmarks.sides.bus import Bus
from benchmarks.sides.redis import Redis
from benchmarks.sides.side import of_peers
from benchmarks.workloads import CHOSEN, Workload


def _rate(workload: Workload, count: int, elapsed: float, payloads: list[bytes]) -> float:
    check("number of messages", len(payloads), count)
    workload.verify(payloads)
    return count / elapsed


def _as_messages(bus: Bus, count: int) -> float:
    payloads: list[bytes] = []
    elapsed = seconds(lambda: payloads.extend([m.payload for m in bus.client.read(follow=False)]))
    return _rate(bus.workload, count, elapsed, payloads)


def _as_arrow(bus: Bus, count: int) -> float:
    columns: list[pa.Array] = []

    def read() -> None:
        columns.extend([page.arrow()["payload"] for page in bus.client.pages(follow=False)])

    elapsed = seconds(read)
    payloads = [payload for column in columns for payload in column.to_pylist()]
    return _rate(bus.workload, count, elapsed, payloads)


def _ours(bus: Bus, count: int, replay: Callable[[Bus, int], float]) -> list[float]:
    def once() -> float:
        bus.restart()
        return replay(bus, count)

    return repeated(once)


def _xread(redis: Redis, count: int) -> list[float]:
    redis.fill(count)
    groups = redis.stream_groups()

    def read(payloads: list[bytes]) -> None:
        for names, each in groups:
            places = {name.encode(): b"0" for name in names}
            while streams := redis.client.xread(places, count=each):
                for name, entries in streams:
                    payloads.extend([fields[b"payload"] for _, fields in entries])
                    places[name] = entries[-1][0]

    def once() -> float:
        payloads: list[bytes] = []
        return _rate(redis.workload, count, seconds(partial(read, payloads)), payloads)

    return repeated(once)


def _rows(workload: Workload, scale: float) -> list[Row]:
    count = workload.amount(1_000_000 * scale)
    with Bus(workload) as bus:
        bus.fill(count)
        messages, arrow = _ours(bus, count, _as_messages), _ours(bus, count, _as_arrow)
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
