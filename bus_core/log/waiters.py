"""Readers that wait for a publish, indexed so that a publish wakes only those that it concerns."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import itemgetter

from gevent.event import Event

from bus_core.errors import TooManyWaitersError
from bus_core.patterns import Pattern


class Waiters:
    def __init__(self, most: int) -> None:
        self._most = most
        self._all: set[Event] = set()
        self._by_prefix: dict[str, dict[Pattern, set[Event]]] = {}
        self._prefix_lengths: Counter[int] = Counter()
        self.closed = False
        self.confirm: Callable[[], None] = lambda: None
        """Called by a reader before and after it waits. It raises if the reader may not go on."""

    def __len__(self) -> int:
        return len(self._all)

    def wait(
        self, timeout: float, patterns: Iterable[Pattern] = (), event: Event | None = None
    ) -> None:
        """Until a matching topic gets a message, `event` is set, time is up or the server stops."""
        self.confirm()
        if len(self._all) >= self._most:
            raise TooManyWaitersError(
                f"{self._most} readers are waiting already. Retry shortly, or raise max_waiters."
            )
        event = event or Event()
        self._all.add(event)
        for pattern in patterns:
            if pattern.prefix not in self._by_prefix:
                self._by_prefix[pattern.prefix] = {}
                self._prefix_lengths[len(pattern.prefix)] += 1
            self._by_prefix[pattern.prefix].setdefault(pattern, set()).add(event)
        try:
            event.wait(timeout)
        finally:
            self._all.discard(event)
            for pattern in patterns:
                if events := self._by_prefix.get(pattern.prefix, {}).get(pattern):
                    events.discard(event)
                    if not events:
                        self._drop(pattern)
        self.confirm()

    def _drop(self, pattern: Pattern) -> set[Event]:
        group, length = self._by_prefix[pattern.prefix], len(pattern.prefix)
        events = group.pop(pattern)
        if not group:
            del self._by_prefix[pattern.prefix]
            self._prefix_lengths[length] -= 1
            if not self._prefix_lengths[length]:
                del self._prefix_lengths[length]
        return events

    def wake(self, topics: list[str]) -> None:
        longest = max(map(len, topics))
        for length in [length for length in self._prefix_lengths if length <= longest]:
            if self._by_prefix.keys().isdisjoint(map(itemgetter(slice(length)), topics)):
                continue
            for topic in [topic for topic in topics if topic[:length] in self._by_prefix]:
                group = self._by_prefix.get(topic[:length], ())
                for pattern in [pattern for pattern in group if pattern.matches(topic)]:
                    for event in self._drop(pattern):
                        event.set()

    def wake_all(self) -> None:
        for event in self._all:
            event.set()

    def close(self) -> None:
        self.closed = True
        self.wake_all()
