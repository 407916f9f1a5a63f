"""How far subscriptions have got, for people to see."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import asdict

from bus_core.clock import SteadyClock
from bus_core.errors import FileDamagedError
from bus_core.log.eraser import SEQ_TAG
from bus_core.log.filter import Filter
from bus_core.log.log import Log
from bus_core.log.removal import Rows
from bus_core.patterns import Patterns
from bus_core.subscriptions.bodies import ConsumerInfo, Standing, SubscriptionInfo
from bus_core.subscriptions.consumers import consumer_id
from bus_core.subscriptions.letters import CONSUMER_TAG, dead_topic
from bus_core.subscriptions.queue import Stage
from bus_core.subscriptions.subscription import Subscription
from bus_core.times import SECOND


def describe(subscription: Subscription, log: Log, clock: SteadyClock) -> SubscriptionInfo:
    log.retention.apply()
    subscription.keep_house()
    feeds = dict(subscription.feeds)
    damage, oldest = None, []
    for feed in feeds.values():
        try:
            feed.count()
            oldest += feed.oldest_ns()
        except FileDamagedError as error:
            damage = error.detail
    lags = {name: feed.queue.lag for name, feed in feeds.items()}
    now, now_ns = clock.monotonic(), log.journal.now()[0]
    in_flight: Counter[int] = Counter()
    for feed in feeds.values():
        in_flight.update(feed.queue.entries["consumer"][feed.queue.at(Stage.LEASED)].tolist())
    idle = {name: (now_ns - feed.queue.seen_ns) / SECOND for name, feed in feeds.items() if name}
    for consumer in subscription.consumers.alive.values():
        if consumer.name and (consumer.name in idle or subscription.settings.mode != "multicast"):
            idle[consumer.name] = 0 if consumer.polls else now - consumer.seen
    topics = log.journal.topics
    dead = topics.ids.get(dead_topic(subscription.name))
    return SubscriptionInfo(
        **asdict(subscription.settings),
        name=subscription.name,
        lag=max(lags.values(), default=0),
        lag_seconds=round((now_ns - min(oldest, default=now_ns)) / SECOND, 3),
        in_flight=in_flight.total(),
        dead=0 if dead is None else int(topics.counters["count"][dead]),
        missed=sum(feed.queue.missed for feed in feeds.values()),
        damage=damage,
        consumers=[
            ConsumerInfo(name, in_flight[consumer_id(name)], round(seconds, 3), lags.get(name))
            for name, seconds in sorted(idle.items())
        ],
    )


def standings(subscription: Subscription, log: Log, message: Rows) -> Iterator[Standing]:
    """One for each of the subscription's queues that matches the message."""
    subscription.keep_time()
    seq = int(message.seqs[0])
    for name, feed in list(subscription.feeds.items()):
        if not feed.matches(message)[0]:
            continue
        standing = Standing(subscription.name, "done", consumer=name or None)
        entries = feed.queue.entries[feed.queue.entries["seq"] == seq]
        if feed.owed(message)[0][0]:
            standing.state = "queued"
        elif len(entries):
            standing.attempt, stage = int(entries["attempt"][0]), entries["stage"][0]
            if stage == Stage.LEASED:
                holder = subscription.consumers.alive.get(int(entries["consumer"][0]))
                standing.state, standing.consumer = "in_flight", (holder and holder.name) or None
            elif stage >= Stage.DYING:
                standing.state = "dead"
            else:
                standing.state = "retrying" if standing.attempt else "queued"
        else:
            tags = ((SEQ_TAG, str(seq)), *([(CONSUMER_TAG, name)] if name else []))
            letters = Filter(Patterns.parse([dead_topic(subscription.name)]), tags)
            if log.reader.count(letters, seq, log.journal.tail.head):
                standing.state = "dead"
        yield standing
