"""Tells retention and erasing what subscriptions are still owed, and hears what has gone."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow.compute as pc

from bus_core.log.log import Log
from bus_core.log.removal import Claims, Rows
from bus_core.log.tally import Tally
from bus_core.schema import Mask
from bus_core.subscriptions import redrive
from bus_core.subscriptions.feed import Feed, matching
from bus_core.subscriptions.letters import DEAD, REDRIVEN
from bus_core.subscriptions.subscription import Subscription


class SubscriptionClaims(Claims):
    def __init__(self, named: Mapping[str, Subscription], log: Log) -> None:
        self._named = named
        self._log = log

    def _feeds(self, below: int) -> Iterator[tuple[Subscription, Feed]]:
        """Those that may be owed a message with a seq up to `below`."""
        for subscription in self._named.values():
            for feed in subscription.feeds.values():
                if feed.queue.owed_after < below:
                    yield subscription, feed

    def may_owe(self, held: Tally) -> bool:
        topics = self._log.journal.topics
        is_dead = topics.names[held["topic"][0]].startswith(DEAD)  # A letter may hold a key.
        return is_dead or any(
            (
                held["last_seq"][feed.filter.topic_mask(topics)[held["topic"]]]
                > feed.queue.owed_after
            ).any()
            for _, feed in self._feeds(int(held["last_seq"].max()))
        )

    def first_owed(self, rows: Rows) -> tuple[int, str] | None:
        found = [
            (int(owed.argmax()), subscription.name)
            for subscription, feed in self._feeds(int(rows.seqs.max(initial=0)))
            if (owed := np.logical_or(*feed.owed(rows))).any()
        ]
        return min(found, default=None)

    def subscribed(self, rows: Rows) -> Mask:
        topics = self._log.journal.topics
        mask: Mask = np.array(pc.starts_with(rows.batch["topic"], REDRIVEN))
        for subscription in self._named.values():
            wanted = matching(subscription.settings)
            mask |= wanted.narrow(rows.batch, wanted.topic_mask(topics)[rows.topic_ids])
        return mask

    def removed(self, rows: Rows) -> None:
        names = self._log.journal.topics.names
        if names[rows.topic_ids[0]].startswith(DEAD):
            for topic_id in np.unique(rows.topic_ids).tolist():
                if subscription := self._named.get(names[topic_id].removeprefix(DEAD)):
                    redrive.release_keys(subscription, rows[rows.topic_ids == topic_id].batch)
        for subscription, feed in self._feeds(int(rows.seqs[-1])):
            untaken, held = feed.owed(rows)
            if untaken.any() or held.any():
                feed.lose(rows.seqs, untaken)
                subscription.consumers.wake()
