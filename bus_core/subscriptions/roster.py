"""Which queues a subscription has, and where each starts.

In multicast each consumer gets a queue when it first comes, and loses it by staying away. In the
other modes all share one, under no name.
"""

from msgspec.structs import replace

from bus_core.clock import SteadyClock
from bus_core.errors import InvalidRequestError, LimitReachedError, NotFoundError
from bus_core.log.cursor import Cursor, parse_start
from bus_core.log.log import Log
from bus_core.subscriptions.bodies import UNNAMED, SubscriptionSettings
from bus_core.subscriptions.consumers import Consumers, consumer_id
from bus_core.subscriptions.feed import Feed, matching
from bus_core.subscriptions.ledger import Ledger
from bus_core.subscriptions.queue import Queue, new_token

MAX_MULTICAST_CONSUMERS = 1000


class Roster:
    def __init__(
        self,
        name: str,
        settings: SubscriptionSettings,
        origin: Cursor,
        ledger: Ledger,
        log: Log,
        clock: SteadyClock,
    ) -> None:
        self._name = name
        self.settings = settings
        self.origin = origin
        """Where a new queue starts."""
        self._ledger = ledger
        self._feeds = ledger.feeds
        self._log = log
        self._clock = clock
        self._started = clock.monotonic()
        self._deleted = False

    def feed(self, consumer: str) -> Feed:
        """A new one is on disk before it is used."""
        self._check_exists()
        while (name := self._feed_name(consumer)) not in self._feeds:
            feed = self._new_feed(name, self.origin)
            if name not in self._feeds:
                self._install(feed)
                self._ledger.save()
        return self._feeds[name]

    def slowest(self, consumer: str) -> Feed:
        """Of all, or the one of this consumer. One who has not come yet does not join by this."""
        name = self._feed_name(consumer) if consumer else None
        feeds = [feed for held, feed in self._feeds.items() if name in (None, held)]
        feeds = feeds or [self._new_feed(name or "", self.origin)]
        return min(feeds, key=lambda each: each.queue.owed_after)

    def restart(self, start: str, consumer: str | None) -> None:
        """Replaces one consumer's queue, or all, by ones that begin at `start`."""
        origin = self._locate(start)
        names = list(self._feeds or [""]) if consumer is None else [self._feed_name(consumer)]
        feeds = [self._new_feed(name, origin) for name in names]
        for feed in feeds:
            self._install(feed)
        if consumer is None:
            self.origin = origin

    def _locate(self, start: str) -> Cursor:
        locator, place = self._log.locator, parse_start(start, self._log.journal.now()[0])
        if isinstance(place, Cursor):
            locator.check(place)
            return locator.cursor(place.after)
        if place.kind == "last":
            head = self._log.journal.tail.head
            return replace(locator.cursor(head), snapshot=(head, place.number))
        if (after := locator.after(place, matching(self.settings))) is None:
            raise InvalidRequestError(f"The log has not reached {start!r} yet; `now` is its end.")
        return locator.cursor(after)

    def _check_exists(self) -> None:
        if self._deleted:
            raise NotFoundError(f"The subscription {self._name!r} has been deleted.")

    def _feed_name(self, consumer: str) -> str:
        if self.settings.mode != "multicast":
            return ""
        if not consumer or consumer.startswith(UNNAMED):
            raise InvalidRequestError(
                f"{self._name!r} is a multicast subscription, so each consumer needs a name."
            )
        return consumer

    def _new_feed(self, consumer: str, origin: Cursor) -> Feed:
        queue = Queue(new_token(), consumer, origin.after, seen_ns=self._clock.now_ns())
        if old := self._feeds.get(consumer):
            queue.id, queue.missed, queue.told = old.queue.id, old.queue.missed, old.queue.told
        feed = Feed(self._log, queue, self.settings)
        feed.start_at(origin, matching(self.settings))
        return feed

    def _install(self, feed: Feed) -> None:
        self._check_exists()
        name = feed.queue.consumer
        if name not in self._feeds and len(self._feeds) >= MAX_MULTICAST_CONSUMERS:
            raise LimitReachedError(f"{self._name!r} has {len(self._feeds)} consumers already.")
        self._ledger.put(feed)
        # Until the first multicast consumer came, a queue under no name kept its messages for it.
        if name and (placeholder := self._feeds.get("")):
            self._ledger.remove(placeholder)

    def mark_seen(self, queue: Queue) -> None:
        """Saved only now and then, so that an idle consumer costs no writes."""
        now_ns, step = self._clock.now_ns(), max(self.settings.forget_after.ns // 16, 1)
        queue.changed |= bool(queue.consumer) and now_ns // step != queue.seen_ns // step
        queue.seen_ns = now_ns

    def forget_absent(self, consumers: Consumers) -> None:
        patience = self.settings.forget_after
        # Nobody could come while the server was away, so all get a while to come back.
        if self._clock.monotonic() - self._started < min(patience, 600):
            return
        for name, feed in list(self._feeds.items()):
            away = name and self._clock.now_ns() - feed.queue.seen_ns > patience.ns
            if away and consumer_id(name) not in consumers.alive:
                self._ledger.remove(feed)

    def disband(self) -> None:
        """Removes every queue, and refuses new ones."""
        self._deleted = True
        for feed in list(self._feeds.values()):
            self._ledger.remove(feed)
