"""Retention raises a store's floor, and deletes the files below it.

Everything that looks at the log calls `apply` first, so a limit has taken effect before anyone can
see otherwise, and a publish pays nothing for it.
"""

from dataclasses import dataclass
from datetime import date
from itertools import takewhile

import numpy as np
from cachetools import LRUCache
from gevent.lock import RLock

from bus_core.bodies import Notice, Pruned
from bus_core.clock import SteadyClock
from bus_core.errors import BusError
from bus_core.log.block import Added, Block
from bus_core.log.catalog import Catalog, File
from bus_core.log.filter import Filter
from bus_core.log.journal import Journal
from bus_core.log.reader import Reader
from bus_core.log.removal import OUTLINE, Claims, Rows, discount
from bus_core.log.stores import Store
from bus_core.log.tally import Tally
from bus_core.log.thinned import Thinned
from bus_core.log.windows import Scan
from bus_core.patterns import ALL_TOPICS
from bus_core.schema import Ints, numbers
from bus_core.times import LATEST_NS, SECOND
from bus_core.units import Age

_OLDEST_ROWS = 16_384


@dataclass(slots=True)
class Excess:
    """How much of a store's oldest is past its limits. No I/O."""

    before_ns: int = 0
    count: int = 0
    bytes: int = 0

    def covers(self, file: File) -> bool:
        held = file.contents
        return (
            held.last_ns < self.before_ns
            or held.count <= self.count
            or 0 < held.payload_bytes < self.bytes
        )

    def reach(self, rows: Rows) -> int:
        """How many of these oldest rows are in excess."""
        aged = numbers(rows.batch, "receive_ns").searchsorted(self.before_ns)
        sizes = numbers(rows.batch, "size").cumsum(dtype=np.int64)
        heavy = sizes.searchsorted(self.bytes) + 1 if self.bytes > 0 else 0
        return min(int(max(aged, heavy, self.count)), len(rows))

    def lessen(self, removed: Tally) -> None:
        self.count -= int(removed["count"].sum())
        self.bytes -= int(removed["bytes"].sum())


class Retention:
    def __init__(
        self,
        journal: Journal,
        catalog: Catalog,
        reader: Reader,
        thinned: Thinned,
        clock: SteadyClock,
        default_age: Age | None,
    ) -> None:
        self._journal = journal
        self._stores = journal.stores
        self._catalog = catalog
        self._reader = reader
        self._thinned = thinned
        self._clock = clock
        self._default_age = default_age
        self.claims: Claims | None = None
        self.notices: dict[Store, Notice] = {}
        """For each store that is kept past its limits, why."""
        self._lock = RLock()
        self._reclaiming = RLock()
        self._due_ns = {store: 0 for store in self._stores.all if self._is_limited(store)}
        """When each store that may have something to remove next needs a look."""
        self._next_due_ns = 0
        self._oldest: LRUCache[Store, tuple[int, date, Rows]] = LRUCache(
            32 << 20, lambda kept: min(kept[2].batch.get_total_buffer_size() + 8000, 32 << 20)
        )
        journal.on_commit.append(self._watch)

    def _age(self, store: Store) -> Age | None:
        return store.limits.retention or (None if store.system else self._default_age)

    def _is_limited(self, store: Store) -> bool:
        return bool(self._age(store)) or store.limits.delete_when_acked or store.is_capped

    def _watch(self, _: Block, added: Added) -> None:
        for store_id in set(added.stores.tolist()):
            store = self._stores.all[store_id]
            if self._is_limited(store) and (store.is_capped or store not in self._due_ns):
                self._due_ns[store] = self._next_due_ns = 0

    def reconsider(self) -> None:
        """Subscriptions have moved, so what they held may be free to go."""
        for store in self._due_ns:
            if store in self.notices or store.limits.delete_when_acked:
                self._due_ns[store] = self._next_due_ns = 0

    def apply(self) -> None:
        if self._clock.now_ns() >= self._next_due_ns:
            self.prune()

    def prune(
        self, only: Store | None = None, before_ns: int = 0, *, dry_run: bool = False
    ) -> Pruned:
        """Applies the limits that are due, or drops a store's messages from before a time."""
        with self._lock:
            now_ns, total = self._clock.now_ns(), Pruned(0, 0, [])
            due = [only] if only else [s for s, due_ns in self._due_ns.items() if due_ns <= now_ns]
            for store in due:
                excess = self._excess(store, now_ns)
                excess.before_ns = max(excess.before_ns, before_ns)
                try:
                    self._trim(store, excess, total, dry_run=dry_run)
                except BusError as error:
                    if only:
                        raise
                    self._hold(store, f"its oldest messages cannot be read: {error}")
                    self._due_ns[store] = now_ns + 10 * SECOND
            self._next_due_ns = min(self._due_ns.values(), default=LATEST_NS)
            return total

    def _excess(self, store: Store, now_ns: int) -> Excess:
        limits, held, age = store.limits, self._stores.counters[store.id], self._age(store)
        excess = Excess(now_ns - age.ns if age else 0)
        if limits.when_full == "drop_oldest":
            if limits.max_messages is not None:
                excess.count = int(held["count"]) - limits.max_messages
            if limits.max_bytes is not None:
                excess.bytes = int(held["bytes"]) - limits.max_bytes
        return excess

    def _trim(self, store: Store, excess: Excess, total: Pruned, *, dry_run: bool) -> None:
        floor, head, oldest_ns = self._stores.floor(store), self._journal.tail.head, None
        holders = len(total.held_by)
        while oldest_ns is None:
            file = next(iter(self._catalog.between(floor - 1, head, store)), None)
            if file and self._is_within_limits(store, excess, file):
                oldest_ns = file.contents.first_ns
                break
            if file and self._goes_whole(file, floor, excess):
                day, removed, rows = file.day, self._catalog.tally(file), None
                last_ns: Ints | int = file.contents.last_ns
            elif found := self._oldest_rows(store, floor, file):
                day, rows = found
                count = self._removable(store, rows, excess, total)
                if count < len(rows):
                    oldest_ns = rows.batch["receive_ns"][count].as_py()
                if not count:
                    break
                rows = rows[:count]
                removed = rows.tally()
                last_ns = rows.last_ns(removed)
            elif file and file.removed:
                continue
            else:
                break
            floor = int(removed["last_seq"].max()) + 1
            excess.lessen(removed)
            total.count += int(removed["count"].sum())
            total.bytes += int(removed["bytes"].sum())
            if not dry_run:
                discount(self._journal, store, removed, last_ns, floor)
                self._thinned.add(day, removed["topic"])
                if rows and self.claims:
                    self.claims.removed(rows)
        if not dry_run:
            self.notices.pop(store, None)
            for name in total.held_by[holders:]:
                self._hold(store, f"the subscription {name!r} is still owed its oldest messages")
            self._schedule(store, oldest_ns, recheck=head < self._journal.tail.head)

    def _schedule(self, store: Store, oldest_ns: int | None, *, recheck: bool) -> None:
        age = self._age(store)
        if not self._is_limited(store):
            self.notices.pop(store, None)
        elif recheck:
            self._due_ns[store] = 0
        elif oldest_ns is None:
            self._due_ns.pop(store, None)
        elif age and store not in self.notices:
            self._due_ns[store] = oldest_ns + age.ns + 1
        else:
            self._due_ns[store] = LATEST_NS

    @staticmethod
    def _is_within_limits(store: Store, excess: Excess, oldest: File) -> bool:
        """Known from the catalog alone, so that most looks open no file."""
        young = oldest.contents.first_ns >= excess.before_ns
        return young and max(excess.count, excess.bytes) <= 0 and not store.limits.delete_when_acked

    def _goes_whole(self, file: File, floor: int, excess: Excess) -> bool:
        untouched = floor <= file.contents.first_seq and excess.covers(file)
        return untouched and not (self.claims and self.claims.may_owe(self._catalog.tally(file)))

    def _oldest_rows(self, store: Store, floor: int, file: File | None) -> tuple[date, Rows] | None:
        """Some of the first rows from `floor`, all of one day."""
        erasures, day, rows = self._oldest.get(store, (None, date.min, None))
        if rows and erasures == self._catalog.erasures and rows.seqs[0] <= floor <= rows.seqs[-1]:
            return day, rows[int(rows.seqs.searchsorted(floor)) :]
        tail = self._journal.tail
        through = file.contents.last_seq if file else tail.head
        scan = Scan(Filter(ALL_TOPICS, store=store), through, _OLDEST_ROWS, OUTLINE)
        if not (window := next(self._reader.scan(scan, max(floor - 1, 0)), None)):
            return None
        rows = Rows(window.batch, self._reader.topic_ids(window.batch))
        day = file.day if file else tail.blocks[tail.index(int(rows.seqs[0]))].day
        if file:
            self._oldest[store] = (self._catalog.erasures, day, rows)
        return day, rows

    def _removable(self, store: Store, rows: Rows, excess: Excess, total: Pruned) -> int:
        count, limits = excess.reach(rows), store.limits
        if not self.claims:
            return count
        owed = self.claims.first_owed(rows if limits.delete_when_acked else rows[:count])
        free, holder = owed or (len(rows), "")
        if free < count and not limits.drop_unacked:
            count = free
            total.held_by.append(holder)
        if limits.delete_when_acked and count < free:
            unclaimed = (~self.claims.subscribed(rows[count:free])).nonzero()[0]
            return count + int(unclaimed[0]) if len(unclaimed) else free
        return count

    def _hold(self, store: Store, cause: str) -> None:
        detail = f"The store {store.name!r} is kept past its limits: {cause.rstrip('.')}."
        self.notices[store] = Notice("retention_held", detail)

    def reclaim(self) -> None:
        """Deletes the files that have expired whole. One that is in use waits for the next time."""
        with self._reclaiming:
            floors = self._stores.counters["floor_seq"].tolist()

            def expired(file: File) -> bool:
                return not file.removed and file.contents.last_seq < floors[file.store.id]

            stores = self._catalog.by_store.values()
            if files := [file for files in stores for file in takewhile(expired, files)]:
                self._journal.save()  # The floor is on disk before a file leaves it.
            for file in files:
                with self._catalog.pins.writing(file, patience=0) as free:
                    if free and expired(file):
                        self._catalog.withdraw(file)
                        self._catalog.destroy(file)
