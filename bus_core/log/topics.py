"""Every topic's id and counters, as arrays, so that a batch updates them in one step."""

from bisect import bisect_right

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from bus_core import codec
from bus_core.errors import LimitReachedError
from bus_core.log.block import Added
from bus_core.log.state import Change, State
from bus_core.log.stores import Stores
from bus_core.log.tally import Tally, changed_rows
from bus_core.patterns import Patterns, is_system
from bus_core.schema import Ints, Mask
from bus_core.statements import statements

SQL = statements("log")
_SAVED = (
    "store",
    "count",
    "bytes",
    "last_topic_seq",
    "last_seq",
    "last_receive_ns",
    "lost_seq",
    "lost_ns",
)
# `store` holds the topic's latest message; `route` is where the present settings send the next.
_COUNTERS = np.dtype([(name, np.int64) for name in (*_SAVED, "route", "changed")])
UNROUTED = -1


class Topics:
    def __init__(self, state: State, stores: Stores, most: int) -> None:
        self._stores = stores
        self._most = most
        rows = state.read(SQL["topics"]).fetchall()
        self.names: list[str] = [row[0] for row in rows]
        self.ids = {name: topic_id for topic_id, name in enumerate(self.names)}
        self._room = np.array([(*row[1:], UNROUTED, 0) for row in rows], _COUNTERS)
        self.counters: NDArray[np.void] = self._room
        """One record per topic id."""
        self.removals = 0
        """Grows whenever messages are removed."""
        self._saved = len(rows)
        self._sorted: list[int] = []
        self._order: Ints = np.empty(0, np.int32)
        self._masks: LRUCache[Patterns, Mask] = LRUCache(32 << 20, lambda mask: len(mask) + 2000)

    def ids_of(self, names: list[str]) -> Ints:
        """The ids of topics that exist."""
        return np.fromiter(map(self.ids.__getitem__, names), np.int64, len(names))

    def prepare(self, names: list[str]) -> Ints:
        """Gives each topic an id and a route. A topic shows only once it has had a message."""
        try:
            ids = self.ids_of(names)
        except KeyError:
            self._add([name for name in names if name not in self.ids])
            ids = self.ids_of(names)
        routes = self.counters["route"]
        for topic_id in ids[routes[ids] == UNROUTED].tolist():
            routes[topic_id] = self._stores.route(self.names[topic_id]).id
        return ids

    def _add(self, names: list[str]) -> None:
        if (start := len(self.names)) + len(names) > self._most and not is_system(names[0]):
            raise LimitReachedError(
                f"The topic {names[0]!r} would take this bus past its {self._most} topics. "
                "Raise max_topics, or tell messages apart by key or tag."
            )
        self.names += names
        self.ids.update(zip(names, range(start, len(self.names)), strict=True))
        if len(self.names) > len(self._room):
            self._room = np.concatenate([self._room, np.zeros(len(self.names), _COUNTERS)])
        self.counters = self._room[: len(self.names)]
        self.counters["route"][start:] = UNROUTED

    def matching(self, patterns: Patterns) -> Mask:
        """By topic id. Only topics that are new since the last call are tested."""
        if all(pattern.exact for pattern in patterns):
            mask = np.zeros(len(self.names), np.bool_)
            mask[[self.ids[p.text] for p in patterns if p.text in self.ids]] = True
            return mask
        mask = self._masks.get(patterns, np.empty(0, np.bool_))
        if len(mask) < len(self.names):
            new = self.names[len(mask) :]
            found = np.zeros(len(new), np.bool_)
            for pattern in patterns:
                found |= np.fromiter(map(pattern.matches, new), np.bool_, len(new))
            mask = self._masks[patterns] = np.concatenate([mask, found])
        return mask

    def by_name(self, after: str) -> Ints:
        """The ids of the topics whose names sort after this, in that order."""
        if len(self._sorted) < len(self.names):
            self._sorted += range(len(self._sorted), len(self.names))
            self._sorted.sort(key=self.names.__getitem__)
            self._order = np.array(self._sorted, np.int32)
        return self._order[bisect_right(self._sorted, after, key=self.names.__getitem__) :]

    def count(self, added: Added, receive_ns: int) -> None:
        ids, counters = added.topics, self.counters
        counters["store"][ids] = added.stores
        counters["count"][ids] += added.counts
        counters["bytes"][ids] += added.sizes
        counters["last_topic_seq"][ids] = added.last_topic_seqs
        counters["last_seq"][ids] = added.last_seqs
        counters["last_receive_ns"][ids] = receive_ns
        counters["changed"][ids] = 1

    def discount(self, removed: Tally, last_ns: Ints | int) -> None:
        self.removals += 1
        ids = removed["topic"]
        counters = self.counters[ids]
        counters["count"] -= removed["count"]
        counters["bytes"] -= removed["bytes"]
        counters["lost_seq"] = np.maximum(counters["lost_seq"], removed["last_seq"])
        last_ns = np.minimum(last_ns, counters["last_receive_ns"])
        counters["lost_ns"] = np.maximum(counters["lost_ns"], last_ns)
        counters["changed"] = 1
        self.counters[ids] = counters

    def additions(self) -> Change:
        """Records the topics that the state does not have yet. Call `added` when it is on disk."""
        first, names = self._saved, self.names[self._saved :]
        return lambda connection: (
            names and connection.execute(SQL["add_topics"], (first, codec.to_json(names).decode()))
        )

    def added(self) -> None:
        self._saved = len(self.names)

    def changes(self) -> Change:
        """Records the counters that changed since the last call."""
        rows = changed_rows(self.counters, _SAVED)
        return lambda connection: connection.execute(
            SQL["save_topics"], (codec.to_json(rows.tolist()).decode(),)
        )
