"""A subscription's consumers, and which of them are alive. No I/O; the time is an argument."""

import hashlib
from dataclasses import dataclass

from gevent.event import Event

from bus_core.subscriptions.queue import new_token


@dataclass(eq=False, slots=True)
class Consumer:
    """One with no name is a stranger each time it asks."""

    id: int
    name: str
    seen: float
    polls: int = 0


def consumer_id(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest()) + 1


class Consumers:
    def __init__(self) -> None:
        self.alive: dict[int, Consumer] = {}
        """Those that are asking now, or were heard from within the ack timeout."""
        self.waiting: set[Event] = set()
        self.wakes = 0

    def greet(self, name: str, now: float) -> Consumer:
        if not name:
            return Consumer(new_token(), "", now)
        number = consumer_id(name)
        consumer = self.alive.setdefault(number, Consumer(number, name, now))
        consumer.name, consumer.seen = name, now
        return consumer

    def hear(self, ids: list[int], now: float) -> None:
        for number in ids:
            if consumer := self.alive.get(number):
                consumer.seen = now

    def expire(self, before: float) -> None:
        for consumer in [each for each in self.alive.values() if each.seen <= before]:
            self.part(consumer)

    def part(self, consumer: Consumer) -> None:
        if not consumer.polls and self.alive.pop(consumer.id, None) is not None:
            self.wake()

    def wake(self) -> None:
        """Something other than a publish may have made messages available."""
        self.wakes += 1
        for event in self.waiting:
            event.set()
