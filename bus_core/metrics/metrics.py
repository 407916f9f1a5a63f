"""Samples the bus, keeps the last hour, and publishes to `!system/metrics`."""

import heapq
import math
from collections import deque
from contextlib import suppress
from itertools import compress
from operator import attrgetter

from msgspec.structs import replace

from bus_core import codec, wire
from bus_core.clock import SteadyClock
from bus_core.errors import BusError
from bus_core.log.block import Added, Block
from bus_core.log.commit import Publish
from bus_core.log.log import Log
from bus_core.message import Draft
from bus_core.metrics.bodies import Sample
from bus_core.metrics.counters import Counters
from bus_core.subscriptions.bodies import SubscriptionInfo
from bus_core.subscriptions.subscriptions import Subscriptions
from bus_core.times import SECOND, Time

TOPIC = "!system/metrics"
HISTORY_SECONDS = 3600
HISTORY_INTERVAL = 5.0
"""Between samples while nobody looks."""
MOST_LAGS = 100
_FRESH_SECONDS = 1.0


class Metrics:
    def __init__(self, log: Log, subscriptions: Subscriptions, clock: SteadyClock) -> None:
        self._log = log
        self._subscriptions = subscriptions
        self._clock = clock
        self.counters = Counters()
        self._samples: deque[Sample] = deque()
        self._sampled = self._announced = self._totals()
        self._last_published: Sample | None = None
        self._infos: tuple[float, list[SubscriptionInfo]] = (-math.inf, [])
        log.journal.on_commit.append(self._count)

    def _count(self, _: Block, added: Added) -> None:
        # A commit may join the server's own messages with users'.
        stores, store_ids = self._log.journal.stores.all, added.stores.tolist()
        users = [not stores[store_id].system for store_id in store_ids]
        self.counters.published += sum(compress(added.counts.tolist(), users))
        self.counters.published_bytes += sum(compress(added.sizes.tolist(), users))

    def _totals(self) -> tuple[float, ...]:
        counters = self.counters
        return self._clock.monotonic(), counters.published, counters.published_bytes, counters.read

    def subscriptions(self, most: int) -> list[SubscriptionInfo]:
        """Those that lag most. One whose lag cannot be read, as in a damaged file, is left out."""
        if self._clock.monotonic() - self._infos[0] >= _FRESH_SECONDS:
            infos = []
            for name in sorted(self._subscriptions.named):
                with suppress(BusError):
                    infos.append(self._subscriptions.info(name))
            self._infos = (self._clock.monotonic(), infos)
        return heapq.nlargest(most, self._infos[1], key=attrgetter("lag"))

    def _sample(self, before: tuple[float, ...], now: tuple[float, ...]) -> Sample:
        log = self._log
        seconds, *counts = (new - old for old, new in zip(before, now, strict=True))
        published, published_bytes, read = (round(n / seconds, 3) if seconds else 0 for n in counts)
        infos = self.subscriptions(MOST_LAGS)
        return Sample(
            time=Time(log.journal.now()[0]),
            published_per_second=published,
            published_bytes_per_second=published_bytes,
            read_per_second=read,
            requests=self.counters.requests,
            waiters=len(log.waiters),
            backlog=log.archiver.backlog.from_users(log.journal.stores.all),
            file_bytes=sum(file.contents.bytes for file in log.catalog if not file.store.system),
            free_disk=log.free_disk(),
            lag={info.name: info.lag for info in infos},
            lag_seconds={info.name: info.lag_seconds for info in infos},
        )

    def record(self) -> None:
        """Adds a sample to the history, unless the latest is fresh."""
        before, now = self._sampled, self._totals()
        if self._samples and now[0] - before[0] < _FRESH_SECONDS:
            return
        self._sampled = now
        self._samples.append(sample := self._sample(before, now))
        while self._samples[0].time < sample.time - HISTORY_SECONDS * SECOND:
            self._samples.popleft()

    def history(self, seconds: float) -> list[Sample]:
        """The samples of this long ago and since, oldest first. The last is of the present."""
        self.record()
        since = self._samples[-1].time - seconds * SECOND
        return [sample for sample in self._samples if sample.time >= since]

    def publish(self) -> None:
        """Publishes a sample, unless the bus is as idle as it was at the last."""
        before, self._announced = self._announced, self._totals()
        sample = self._sample(before, self._announced)
        steady = replace(sample, time=Time(0), free_disk=0, lag_seconds={})
        if steady != self._last_published or before[1:] != self._announced[1:]:
            draft = Draft(TOPIC, content_type=wire.JSON, payload=codec.to_json(sample))
            self._log.publish(Publish(draft))
            self._last_published = steady
