"""Publishing from Python, one call a message, until the last is acknowledged."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TypeVar

from benchmarks.events import TAG
from benchmarks.results import Row, against, repeated, seconds
from benchmarks.sides.bus import Bus
from benchmarks.sides.nats import HEADERS, Nats
from benchmarks.sides.redis import Redis
from benchmarks.sides.side import Side, of_peers
from benchmarks.workloads import CHOSEN, PREFIX, Workload, listed

S = TypeVar("S", bound=Side)
Messages = list[tuple[str, bytes, str | None, str | None]]
"""Topic, payload, key and id."""
TAGS = dict([TAG])


def _messages(side: Side, count: int) -> Messages:
    made: Messages = []
    for columns in islice(side.source, count // side.workload.batch):
        topics = [PREFIX + numeral.decode() for numeral in listed(columns["topic"])]
        keys, ids = (
            list(map(bytes.decode, listed(columns[name])))
            if name in columns
            else [None] * len(topics)
            for name in ("key", "id")
        )
        made += zip(topics, listed(columns["payload"]), keys, ids, strict=True)
    return made


def _send(bus: Bus, messages: Messages) -> None:
    with bus.client.producer() as producer:
        for topic, payload, key, id in messages:
            producer.send(topic, payload, key=key, id=id, tags=TAGS)


def _pipeline(redis: Redis, messages: Messages) -> None:
    pipeline, batch, (name, value) = redis.client.pipeline(False), redis.workload.batch, TAG
    for first in range(0, len(messages), batch):
        for topic, payload, key, id in messages[first : first + batch]:
            if key:
                pipeline.xadd(topic, {name: value, "payload": payload, "key": key, "id": id})
            else:
                pipeline.xadd(topic, {name: value, "payload": payload})
        pipeline.execute()


def _publish_async(nats: Nats, messages: Messages) -> None:
    async def publish() -> None:
        for topic, payload, key, id in messages:
            headers = TAGS | {HEADERS["key"]: key, HEADERS["id"]: id} if key and id else TAGS
            await nats.client.publish_async(topic, payload, headers=headers)
        await asyncio.wait_for(nats.client.publish_async_completed(), 60)

    nats.run(publish())


def _rates(side: S, publish: Callable[[S, Messages], None], count: float) -> list[float]:
    def once() -> float:
        messages = _messages(side, side.workload.amount(count))
        side.sent_by_client += len(messages)
        return len(messages) / seconds(lambda: publish(side, messages))

    return repeated(once)


def _row(workload: Workload, scale: float) -> Row:
    """Each side gets a count that takes it about a second."""
    with Bus(workload) as bus:
        ours = _rates(bus, _send, 300_000 * scale)
    peers = of_peers(partial(_rates, publish=_pipeline, count=75_000 * scale), Redis(workload))
    peers |= of_peers(partial(_rates, publish=_publish_async, count=30_000 * scale), Nats(workload))
    work = workload.title("Python producer, one call a message")
    return against(work, "msg/s", ours, peers, at_least=workload.target(4))


def run(scale: float) -> list[Row]:
    return [_row(workload, scale) for workload in CHOSEN.workloads]
