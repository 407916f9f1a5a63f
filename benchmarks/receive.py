"""One Python consumer works off a backlog: receive a batch, take each payload, ack each message."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from nats.js.api import ConsumerConfig

from benchmarks.results import Row, against, check, rates_by_thirds
from benchmarks.sides.bus import Bus
from benchmarks.sides.nats import STREAM, Nats
from benchmarks.sides.redis import Redis
from benchmarks.sides.side import BatchSide, of_peers
from benchmarks.traffic import PATIENCE
from benchmarks.workloads import CHOSEN, PREFIX, Workload

S = TypeVar("S", bound=BatchSide)
NAME = "workers"
Consumer = tuple[Iterator[list[bytes]], Callable[[], int]]
"""The payloads of each batch once it is acked, and how many messages are still owed."""


def bus_consumer(bus: Bus) -> Consumer:
    subscription = bus.client.subscription(NAME)
    subscription.configure(f"{PREFIX}*")

    def batches() -> Iterator[list[bytes]]:
        while True:
            with subscription.receive(timeout=PATIENCE, limit=bus.workload.batch) as batch:
                payloads = [message.payload for message in batch]
            if not payloads:
                return
            yield payloads

    return batches(), lambda: subscription.info().lag


def _redis_consumer(redis: Redis) -> Consumer:
    client, groups = redis.client, redis.stream_groups()
    pipeline = client.pipeline(transaction=False)
    for name in redis.workload.names:
        pipeline.xgroup_create(name, NAME, id="0", mkstream=True)
    pipeline.execute()

    def batches() -> Iterator[list[bytes]]:
        for names, each in groups:
            unread = dict.fromkeys(names, ">")
            while streams := client.xreadgroup(NAME, "one", unread, count=each):
                payloads = [fields[b"payload"] for _, entries in streams for _, fields in entries]
                for name, entries in streams:
                    pipeline.xack(name, NAME, *[entry_id for entry_id, _ in entries])
                pipeline.execute()
                yield payloads

    def owed() -> int:
        for name in redis.workload.names:
            pipeline.xinfo_groups(name)
        return sum(group["pending"] + group["lag"] for (group,) in pipeline.execute())

    return batches(), owed


def _nats_consumer(nats: Nats) -> Consumer:
    config = ConsumerConfig(max_ack_pending=100_000)
    pull = nats.run(nats.client.pull_subscribe(f"{PREFIX}*", NAME, STREAM, config))

    async def one_batch() -> list[bytes]:
        """Acks are handled in order, so only the last one waits for an answer."""
        messages = await pull.fetch(nats.workload.batch, timeout=PATIENCE)
        for message in messages[:-1]:
            await message.ack()
        await messages[-1].ack_sync(PATIENCE)
        return [message.data for message in messages]

    def owed() -> int:
        info = nats.run(pull.consumer_info())
        return (info.num_pending or 0) + (info.num_ack_pending or 0)

    return iter(lambda: nats.run(one_batch()), []), owed


def _rates(side: S, consumer: Callable[[S], Consumer], count: float) -> list[float]:
    total, payloads = side.workload.amount(count), list[bytes]()
    side.fill(total)
    batches, owed = consumer(side)

    def consume() -> Iterator[int]:
        for batch in batches:
            payloads.extend(batch)
            yield len(batch)

    rates = rates_by_thirds(consume(), total)
    side.workload.verify(payloads)
    check(f"messages that {side.name} still owes", owed(), 0)
    return rates


def _row(workload: Workload, scale: float) -> Row:
    count = 400_000 * scale
    with Bus(workload) as bus:
        ours = _rates(bus, bus_consumer, count)
    peers = of_peers(partial(_rates, consumer=_redis_consumer, count=count), Redis(workload))
    peers |= of_peers(partial(_rates, consumer=_nats_consumer, count=count / 8), Nats(workload))
    work = workload.title(f"Receive and ack in batches of {workload.batch}")
    return against(work, "msg/s", ours, peers, at_least=workload.target(2))


def run(scale: float) -> list[Row]:
    return [_row(workload, scale) for workload in CHOSEN.with_bulk]
