"""The log's parts, put together."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import date, timedelta
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from bus_core import disk
from bus_core.bodies import FileInfo, Prune, Pruned, TopicInfo, TopicList
from bus_core.clock import SteadyClock
from bus_core.errors import (
    DayNotOverError,
    DiskFullError,
    InvalidRequestError,
    NotFoundError,
)
from bus_core.log.archiver import Archiver
from bus_core.log.capacity import open_gate
from bus_core.log.catalog import Catalog, File
from bus_core.log.commit import Committer, Publish
from bus_core.log.cursor import Place, parse_start
from bus_core.log.eraser import Eraser
from bus_core.log.filter import Filter
from bus_core.log.journal import Journal
from bus_core.log.locator import Locator
from bus_core.log.pages import Pages
from bus_core.log.producers import Outcome
from bus_core.log.reader import Reader
from bus_core.log.retention import Retention
from bus_core.log.rewriter import Rewriter
from bus_core.log.state import State
from bus_core.log.thinned import Thinned
from bus_core.log.waiters import Waiters
from bus_core.log.windows import Scan
from bus_core.patterns import ALL_TOPICS, USER_TOPICS, Patterns
from bus_core.settings import Settings
from bus_core.threads import Chore
from bus_core.times import Time, format_time
from bus_core.units import Age, format_size

_CLOSING_PATIENCE = 2.0
_DISK_LOOK_INTERVAL = 0.1


class Log:
    """Opening it recovers from a crash. `resources` closes it."""

    def __init__(
        self, settings: Settings, state: State, clock: SteadyClock, resources: ExitStack
    ) -> None:
        self._settings = settings
        self._clock = clock
        self._free_disk = (-1.0, 0)
        self.journal = journal = Journal(state, settings, clock)
        resources.callback(journal.close)
        self.catalog = catalog = Catalog(settings.root, state, journal.stores)
        resources.callback(catalog.close)
        self.archiver = Archiver(journal, catalog, clock, settings.max_file_size)
        resources.callback(self.archiver.close, _CLOSING_PATIENCE)
        self.committer = Committer(state, journal, settings.dedup_window.ns)
        resources.callback(self.committer.settle)
        self.reader = reader = Reader(journal, catalog)
        resources.callback(reader.history.close)
        self.locator = Locator(journal, catalog, reader)
        self.thinned = Thinned(state, journal)
        self.retention = Retention(
            journal, catalog, reader, self.thinned, clock, settings.retention
        )
        self.committer.open_gate = partial(open_gate, journal.stores, self.retention)
        self.rewriter = Rewriter(
            journal, catalog, self.archiver, reader, self.retention, self.committer.ids
        )
        self.eraser = Eraser(
            state, journal, catalog, self.archiver, reader, self.retention, self.rewriter
        )
        self.waiters = Waiters(settings.max_waiters)
        self.pages = Pages(journal, reader, self.locator, self.retention, self.waiters)
        self.housekeeper = Chore("housekeeper", self.keep_house, 0.5)
        resources.callback(self.housekeeper.stop)
        journal.save()  # Changed limits are on disk before they act.

    def keep_house(self) -> None:
        self.retention.apply()
        self.retention.reclaim()
        now_ns = self._clock.now_ns()
        self.committer.ids.keep_house(now_ns)
        self.committer.producers.expire(now_ns)
        if self.eraser.unfinished:
            self.eraser.finish()

    def free_disk(self) -> int:
        now = self._clock.monotonic()
        if now - self._free_disk[0] > _DISK_LOOK_INTERVAL:
            self._free_disk = (now, disk.free_bytes(self._settings.root))
        return self._free_disk[1]

    def check_disk(self) -> None:
        if (free := self.free_disk()) < (least := self._settings.min_free_disk):
            raise DiskFullError(
                f"Only {format_size(free)} of the disk is free, which is below min_free_disk "
                f"({format_size(least)}). Publishes are refused until space is freed or pruned."
            )

    def publish(self, publish: Publish) -> Outcome:
        """Returns when the messages are on disk."""
        if not publish.count:
            return Outcome(0, 0, 0, 0, self.journal.now()[0])
        self.check_disk()
        self.archiver.wait_for_room()
        return self.committer.publish(publish)

    def message(self, seq: int, visible: Patterns | None = None) -> pa.RecordBatch:
        self.retention.apply()
        scan = Scan(Filter(ALL_TOPICS, visible=visible), seq, rows=1, seqs=np.array([seq]))
        if not (batch := self.reader.take(scan, seq - 1, 0)[0]):
            raise NotFoundError(f"There is no message with seq {seq}; it may have been removed.")
        return batch

    def topics(self, wanted: Filter, after: str = "", limit: int = 1000) -> TopicList:
        self.retention.apply()
        topics, stores = self.journal.topics, self.journal.stores.all
        used = wanted.topic_mask(topics) & (topics.counters["last_topic_seq"] > 0)
        ids = topics.by_name(after)
        ids = ids[used[ids]][: limit + 1]
        columns = ["store", "count", "bytes", "last_topic_seq", "last_receive_ns"]
        listed = [
            TopicInfo(topics.names[topic_id], stores[store].name, count, nbytes, last, Time(ns))
            for topic_id, (store, count, nbytes, last, ns) in zip(
                ids[:limit].tolist(), topics.counters[ids[:limit]][columns].tolist(), strict=True
            )
        ]
        return TopicList(listed, int(used.sum()), listed[-1].topic if len(ids) > limit else None)

    def files(
        self, topics: Patterns = USER_TOPICS, chosen: Callable[[File], bool] = lambda _: True
    ) -> list[File]:
        """The files that hold a matching topic, by day, store and seq."""
        self.retention.apply()
        mask = self.journal.topics.matching(topics)

        def holds(file: File) -> bool:
            if topics == USER_TOPICS:
                return not file.store.system
            return bool(mask[self.catalog.tally(file)["topic"]].any())

        files = [
            f for f in self.catalog.between(0, self.journal.tail.head) if chosen(f) and holds(f)
        ]
        return sorted(files, key=lambda file: (file.day, file.store.name))

    def file(self, file_id: int) -> File:
        if not (files := self.files(ALL_TOPICS, lambda file: file.id == file_id)):
            raise NotFoundError(
                f"There is no file {file_id}; it may have expired, or been replaced by an erasure."
            )
        return files[0]

    def rotate(self, day: date | Literal["finished"] | None) -> list[FileInfo]:
        """Seals the files up to a day that is over or, with no day, all that is acknowledged."""
        today = self.journal.now()[1]
        last_day = day if isinstance(day, date) else today.date - timedelta(days=1)
        if last_day >= today.date:
            raise DayNotOverError(
                f"{last_day} is not over; the present day, {today.date}, ends at "
                f"{format_time(today.end_ns)}. Rotate with no day to seal what there is so far."
            )
        # With the day on disk and earlier commits done, no message can fall into a finished day.
        self.committer.settle()
        self.journal.save()
        sealed = self.archiver.seal(
            lambda file: file.day <= last_day or (day is None and not file.store.system), drain=True
        )
        self.journal.shrink()
        return [self.catalog.info(file) for file in sealed if not file.store.system]

    def prune(self, request: Prune) -> Pruned:
        store, before_ns = None, 0
        if request.store is not None and not (
            store := self.journal.stores.named.get(request.store)
        ):
            raise NotFoundError(f"There is no store named {request.store!r}; see `bus files`.")
        if request.before is not None:
            place = parse_start(request.before, self.journal.now()[0], Age)
            if not (store and isinstance(place, Place) and place.kind == "time"):
                raise InvalidRequestError("`before` takes a time or an age, and needs a `store`.")
            before_ns = place.number
        pruned = self.retention.prune(store, before_ns, dry_run=request.dry_run)
        if not request.dry_run:
            self.journal.save()
            self.archiver.step()
            self.retention.reclaim()
        return pruned
