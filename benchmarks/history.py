"""What must stay cheap in a long history, at one and ten million messages on a restarted server."""

from collections.abc import Callable, Iterable
from itertools import islice

from benchmarks.receive import NAME, bus_consumer
from benchmarks.results import Row, check, tenfold
from benchmarks.sides.bus import Bus
from benchmarks.workloads import PLAIN, PREFIX
from bus_core.message import Message

RARE_TOPIC = f"{PREFIX}rare"
RARE_TAG = {"region": "rare"}
_STEPS = 10


def _grow(bus: Bus, count: int, rare: list[bytes]) -> None:
    """Adds about `count` messages, evenly among them a few of the rare topic and tag."""
    for _ in range(_STEPS):
        bus.batches().send(count // _STEPS)
        rare.append(next(bus.source)["payload"][0].tobytes())
        bus.client.publish(RARE_TOPIC, rare[-1])
        bus.client.publish(PLAIN.names[0], rare[-1], tags=RARE_TAG)
        bus.sent_by_client += 2
    bus.settle()


def _search(bus: Bus, read: Callable[[], Iterable[Message]], rare: list[bytes]) -> list[float]:
    def search() -> None:
        check("rare messages", [message.payload for message in read()], rare)

    return bus.cold_milliseconds(search)


def _backlog_memory(bus: Bus, batches: int) -> list[float]:
    """The server's peak MiB while a subscription that is owed everything works off a part."""
    bus.restart()
    consumer, owed = bus_consumer(bus)
    acked = sum(map(len, islice(consumer, batches)))
    check("lag", owed(), bus.count() - acked)
    peak = bus.server.peak_mebibytes()
    bus.client.subscription(NAME).delete()
    return [peak]


def run(scale: float) -> list[Row]:
    tenth, rare, measured = PLAIN.amount(1_000_000 * scale), list[bytes](), []
    with Bus() as bus:
        for count in (tenth, 9 * tenth):
            _grow(bus, count, rare)
            memory = _backlog_memory(bus, tenth // PLAIN.batch // 3)
            by_topic = _search(bus, lambda: bus.client.read(RARE_TOPIC, follow=False), rare)
            by_tag = _search(bus, lambda: bus.client.read(tags=RARE_TAG, follow=False), rare)
            measured.append((by_topic, by_tag, memory))
    topics, tags, memories = zip(*measured, strict=True)
    among = f"{10 * tenth:,} messages"
    return [
        tenfold(f"A rare topic among {among}", "ms", *topics),
        tenfold(f"A rare tag among {among}", "ms", *tags),
        tenfold(
            f"Server's memory with a backlog of {among}",
            "MiB",
            memories[0],
            memories[1],
            at_most=1.25,
        ),
    ]
