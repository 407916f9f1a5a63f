"""One subscription: leasing its messages, and settling them."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from gevent.event import Event

from bus_core.clock import SteadyClock
from bus_core.log.cursor import Cursor
from bus_core.log.log import Log
from bus_core.log.state import State
from bus_core.log.tally import locate
from bus_core.schema import Ints, as_column, numbers
from bus_core.subscriptions import receipts
from bus_core.subscriptions.bodies import Nack, Settled, SubscriptionSettings
from bus_core.subscriptions.consumers import Consumer, Consumers
from bus_core.subscriptions.feed import Feed, matching
from bus_core.subscriptions.keys import Owners
from bus_core.subscriptions.ledger import Ledger
from bus_core.subscriptions.queue import Queue, Records, Stage
from bus_core.subscriptions.records import forgetting_subscription, load_queues, saving_subscription
from bus_core.subscriptions.roster import Roster

_NO_SEQS = np.empty(0, np.int64)


@dataclass(slots=True)
class Delivery:
    """Messages with `receipt` and `attempt` columns."""

    batch: pa.RecordBatch
    gap: bool
    waited: bool
    undo: Callable[[], None]
    """For when the consumer turns out to have left."""


class Subscription:
    def __init__(
        self,
        name: str,
        settings: SubscriptionSettings,
        origin: Cursor,
        state: State,
        log: Log,
        clock: SteadyClock,
    ) -> None:
        self.name = name
        self.settings = settings
        self._log = log
        self._clock = clock
        self.consumers = Consumers()
        self._owners = Owners(self.consumers)
        self.ledger = Ledger(name, state, log, clock)
        self.ledger.hold_keys = settings.dead_holds_key
        self.feeds = self.ledger.feeds
        self._roster = Roster(name, settings, origin, self.ledger, log, clock)
        self._due = 0.0
        now = clock.monotonic()
        for queue in load_queues(state, name, settings.ack_timeout, now, clock.now_ns()):
            self.ledger.put(Feed(log, queue, settings), saved=True)
            self._owners.remember(queue)
            for number in set(queue.entries["consumer"][queue.at(Stage.LEASED)].tolist()):
                self.consumers.alive[number] = Consumer(number, "", now)

    def configure(self, settings: SubscriptionSettings) -> None:
        refilter = matching(settings) != matching(self.settings)
        self.settings = self._roster.settings = settings
        self.ledger.hold_keys = settings.dead_holds_key
        for feed in self.feeds.values():
            if refilter:
                feed.configure(settings)
            if not settings.dead_holds_key:
                feed.queue.drop(feed.queue.at(Stage.DEAD).nonzero()[0])
        self.ledger.note(saving_subscription(self.name, settings, self._roster.origin))
        try:
            for feed in list(self.feeds.values()) if refilter else ():
                feed.drop_unmatched()
        finally:
            self.commit()

    def commit(self) -> None:
        """Returns when what has changed is on disk, and lets others act on it."""
        self._due = 0
        self.ledger.save()
        self._log.retention.reconsider()
        self.consumers.wake()

    def seek(self, start: str, consumer: str | None = None) -> None:
        """Ends all leases. What lies after the new position is delivered, acked before or not."""
        self._log.retention.apply()
        self._roster.restart(start, consumer)
        self.configure(self.settings)

    def receive(self, name: str, limit: int, max_bytes: int, wait: float) -> Delivery:
        deadline, waiters, consumers = time.monotonic() + wait, self._log.waiters, self.consumers
        consumer, waited = consumers.greet(name, self._clock.monotonic()), False
        consumer.polls += 1
        try:
            while True:
                self._log.retention.apply()
                feed, seen = self._roster.feed(name), (self._log.journal.tail.head, consumers.wakes)
                if not (delivered := self._deliver(feed, consumer, limit, max_bytes)):
                    continue
                batch, leased = delivered
                queue, remaining = feed.queue, deadline - time.monotonic()
                if len(batch) or queue.told < queue.missed or remaining <= 0 or waiters.closed:
                    break
                if seen == (self._log.journal.tail.head, consumers.wakes):
                    waited = True
                    consumers.waiting.add(event := Event())
                    try:
                        waiters.wait(remaining, feed.filter.topics, event)
                    finally:
                        consumers.waiting.remove(event)
        finally:
            consumer.polls -= 1
            consumer.seen = self._clock.monotonic()
        self._roster.mark_seen(queue)
        told, queue.told = queue.told, queue.missed
        queue.changed |= told < queue.told

        def undo() -> None:
            queue.release(queue.find(leased["token"], leased["seq"]), 0)
            queue.told = told
            consumers.part(consumer)
            consumers.wake()

        return Delivery(batch, told < queue.told, waited, undo)

    def _deliver(
        self, feed: Feed, consumer: Consumer, limit: int, max_bytes: int
    ) -> tuple[pa.RecordBatch, Records] | None:
        """None if all that it chose turned out to be gone."""
        self.keep_time()
        queue, settings, now = feed.queue, self.settings, self._clock.monotonic()
        room = 0 if settings.paused else min(limit, self._room(queue))
        chosen = feed.choose(consumer, self._owners, now, room, max_bytes) if room > 0 else _NO_SEQS
        until = self._clock.monotonic() + settings.ack_timeout
        leased = queue.lease(chosen[: max(self._room(queue), 0)], consumer.id, until)
        self._due = min(self._due, until)
        try:
            batch, through = feed.fetch(leased["seq"])
            if settings.mode == "key_shared" and len(batch):
                self.ledger.save()  # After a restart, nobody else may get these keys.
        except Exception:
            queue.release(queue.find(leased["token"], leased["seq"]), 0)
            raise
        if len(batch) < len(leased):
            found = locate(numbers(batch, "seq"), leased["seq"])[1]
            lost, unread = (
                leased[~found & side]
                for side in (leased["seq"] <= through, leased["seq"] > through)
            )
            queue.drop(queue.find(lost["token"], lost["seq"]))
            queue.release(queue.find(unread["token"], unread["seq"]), 0)
            leased = leased[found]
            if not len(batch):
                return None
        batch = feed.restored(batch).append_column(
            "receipt", receipts.write(leased["token"], leased["seq"])
        )
        return batch.append_column("attempt", as_column(leased["attempt"].copy())), leased

    def _room(self, queue: Queue) -> int:
        return self.settings.max_in_flight - int(queue.at(Stage.LEASED).sum())

    def peek(self, consumer: str, limit: int, max_bytes: int) -> pa.RecordBatch:
        """What is owed and not in flight, in order. With no consumer named, the slowest one's."""
        self._log.retention.apply()
        self.keep_time()
        feed = self._roster.slowest(consumer)
        return feed.restored(feed.fetch(feed.upcoming(limit), max_bytes)[0])

    def _settle(
        self, given: list[str], act: Callable[[Queue, Ints], None], *, lapsed_too: bool = False
    ) -> Settled:
        self.keep_time()
        count, (tokens, seqs) = 0, receipts.read(given)
        for feed in self.feeds.values():
            if len(indices := feed.queue.find(tokens, seqs, lapsed_too=lapsed_too)):
                holders = feed.queue.entries["consumer"][indices[[0, -1]]].tolist()
                self.consumers.hear(holders, self._clock.monotonic())
                act(feed.queue, indices)
                count += len(indices)
        return Settled(count, len(given) - count)

    def ack(self, given: list[str]) -> Settled:
        """Saves even if all are stale: this may be the retry of an ack whose save failed."""
        settled = self._settle(given, Queue.drop, lapsed_too=True)
        self.commit()
        return settled

    def nack(self, nack: Nack) -> Settled:
        now, reason = self._clock.monotonic(), nack.reason or "Nacked, with no reason given."

        def act(queue: Queue, indices: Ints) -> None:
            if nack.dead:
                queue.condemn(indices, reason)
            elif nack.release:
                queue.release(indices, now + (nack.delay or 0))
            else:
                queue.nack(indices, self.settings, now, nack.delay, reason)

        settled = self._settle(nack.receipts, act)
        self.commit()
        return settled

    def extend(self, given: list[str]) -> Settled:
        """Not saved, since a restart renews every lease."""

        def act(queue: Queue, indices: Ints) -> None:
            queue.entries["due"][indices] = self._clock.monotonic() + self.settings.ack_timeout

        return self._settle(given, act)

    def keep_time(self) -> None:
        """Does what the passing of time calls for. It does not wait."""
        now = self._clock.monotonic()
        self.consumers.expire(now - self.settings.ack_timeout)
        if now >= self._due:
            for feed in self.feeds.values():
                feed.queue.expire(self.settings, now)
            self._due = min(
                (feed.queue.next_due(now) for feed in self.feeds.values()), default=np.inf
            )
            self.consumers.wake()

    def keep_house(self) -> None:
        self.keep_time()
        self._roster.forget_absent(self.consumers)
        if self.ledger.changed:
            self.commit()

    def delete(self) -> None:
        self._roster.disband()
        self.ledger.note(forgetting_subscription(self.name))
        self.commit()
