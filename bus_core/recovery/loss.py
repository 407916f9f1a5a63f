"""Giving up a damaged file: what it held is worked out from its tally and from what is left.

Everything that waits comes first. Then readers, counters and subscriptions change at one moment.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from bus_core.errors import ConflictError, FileDamagedError
from bus_core.log import duckfile
from bus_core.log.catalog import Contents, File
from bus_core.log.inspection import SQL
from bus_core.log.log import Log
from bus_core.log.removal import discount
from bus_core.log.tally import Tally, locate
from bus_core.recovery.bodies import GivenUp
from bus_core.schema import Ints, numbers
from bus_core.subscriptions.feed import Feed
from bus_core.subscriptions.letters import dead_topic
from bus_core.subscriptions.redrive import revive
from bus_core.subscriptions.subscriptions import Subscriptions


class _Loss:
    """Its results count only if they leave no questions to other files open."""

    def __init__(self, file: File, log: Log) -> None:
        self._file = file
        self._log = log
        self._catalog = log.catalog
        self._held = log.catalog.tally(file)
        self._answers: dict[tuple[int, str], list[tuple[Any, ...]]] = {}
        self.open_questions: list[tuple[File, str]] = []

    def _ask(self, other: File, query: str) -> list[tuple[Any, ...]]:
        if (other.id, query) not in self._answers:
            self.open_questions.append((other, query))
        return self._answers.get((other.id, query), [])

    def find_answers(self) -> None:
        """The only method that waits. A file that is damaged too answers nothing."""
        while self.open_questions:
            other, query = self.open_questions.pop()
            key, rows = (other.id, query), None
            with suppress(FileDamagedError):
                rows = self._catalog.read(other, partial(duckfile.run, statement=query))
            self._answers[key] = rows or []

    def _others(self, after: int, through: int) -> Iterator[File]:
        return (file for file in self._catalog.between(after, through) if file is not self._file)

    def unexpired(self) -> Tally:
        """If part of the file has expired, the rest is what the topics count and nothing holds."""
        journal, held = self._log.journal, self._held.copy()
        if journal.stores.floor(self._file.store) <= self._file.contents.first_seq:
            return held
        left = journal.topics.counters[["count", "bytes"]].copy()
        starts = journal.stores.counters["floor_seq"].copy()
        for other in self._others(0, journal.tail.head):
            counted, floor = self._catalog.tally(other), journal.stores.floor(other.store)
            if floor <= other.contents.first_seq:
                left["count"][counted["topic"]] -= counted["count"]
                left["bytes"][counted["topic"]] -= counted["bytes"]
            elif locate(held["topic"], counted["topic"])[1].any():
                query = SQL["outline_topics"].format(first=floor)
                for name, count, nbytes, *_ in self._ask(other, query):
                    topic = journal.topics.ids[name]
                    left[topic] = (left["count"][topic] - count, left["bytes"][topic] - nbytes)
        for file in self._catalog:
            starts[file.store.id] = max(starts[file.store.id], file.contents.last_seq + 1)
        for block in journal.tail.blocks:
            waiting = numbers(block.batch, "seq") >= starts[block.store_ids]
            sizes = numbers(block.batch, "size")[waiting]
            np.subtract.at(left["count"], block.topic_ids[waiting], 1)
            np.subtract.at(left["bytes"], block.topic_ids[waiting], sizes)
        for name in ("count", "bytes"):
            held[name] = left[name][held["topic"]].clip(0, held[name])
        return held[held["count"] > 0]

    def entries(self, feed: Feed) -> Ints:
        """The seqs that a queue has taken up from the file."""
        own, seqs = self._file.contents, feed.queue.entries["seq"]
        seqs = seqs[(own.first_seq <= seqs) & (seqs <= own.last_seq)]
        if not len(seqs):
            return seqs
        query = SQL["find_seqs"].format(seqs=seqs.tolist())
        others = self._others(int(seqs[0]) - 1, int(seqs[-1]))
        elsewhere = [seq for other in others for (seq,) in self._ask(other, query)]
        return np.setdiff1d(seqs, np.array(elsewhere, np.int64))

    def untaken(self, feed: Feed, removed: Tally) -> int:
        """How many messages a queue had not reached. Where that is unknown, the most possible."""
        after, last = feed.queue.untaken_after, self._file.contents.last_seq
        owed = removed[removed["last_seq"] > after]
        owed = owed[feed.filter.topic_mask(self._log.journal.topics)[owed["topic"]]]
        most = int(owed["count"].sum())
        if (owed["first_seq"] > after).all():
            return most
        query = SQL["count_rows"].format(first=after + 1, last=last)
        answers = (self._ask(other, query) for other in self._others(after, last))
        return min(most, last - after - sum(count for rows in answers for (count,) in rows))


def _withdraw(file: File, loss: _Loss, log: Log, subscriptions: Subscriptions) -> Tally | None:
    """Does not wait. None, with nothing changed, if there are open questions."""
    journal, catalog, removed = log.journal, log.catalog, loss.unexpired()
    feeds = [(s, feed) for s in subscriptions.named.values() for feed in s.feeds.values()]
    owed = [(loss.entries(feed), loss.untaken(feed, removed)) for _, feed in feeds]
    if loss.open_questions:
        return None
    journal.defer(object(), catalog.saving(file.id, Contents()))
    catalog.withdraw(file)
    catalog.erasures += 1
    discount(journal, file.store, removed, file.contents.last_ns, journal.stores.floor(file.store))
    log.thinned.add(file.day, removed["topic"])
    for (subscription, feed), (seqs, untaken) in zip(feeds, owed, strict=True):
        if len(seqs) or untaken:
            feed.queue.missed += untaken
            feed.lose(seqs, np.zeros(len(seqs), np.bool_))
            feed.configure(subscription.settings)  # Its lag is counted anew.
    return removed


def give_up(file: File, log: Log, subscriptions: Subscriptions) -> GivenUp:
    journal, catalog = log.journal, log.catalog
    log.retention.apply()
    # Neither the journal nor the memory may bring its messages back.
    log.archiver.drain(forget=True)
    loss, removed = _Loss(file, log), None
    while removed is None:
        loss.find_answers()
        with catalog.pins.writing(file):
            if file.removed or not file.contents.damage:
                raise ConflictError(f"{file.path} has expired or been repaired meanwhile.")
            removed = _withdraw(file, loss, log, subscriptions)
    journal.save()
    catalog.destroy(file)
    lost_topics = {journal.topics.names[topic] for topic in removed["topic"].tolist()}
    for subscription in list(subscriptions.named.values()):
        if dead_topic(subscription.name) in lost_topics:
            revive(subscription, log)
        subscription.commit()
    return GivenUp(int(removed["count"].sum()), int(removed["bytes"].sum()))
