"""The stores, and which one a topic goes to."""

import hashlib
import re
import sqlite3
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bus_core import codec
from bus_core.errors import LimitReachedError
from bus_core.log.block import Added
from bus_core.log.state import Change, State
from bus_core.log.tally import Tally, changed_rows
from bus_core.patterns import Patterns, is_system
from bus_core.settings import Limits, Settings, StoreSettings
from bus_core.statements import statements
from bus_core.units import Age

SQL = statements("log")
DEFAULT_STORE = "default"
MAX_AUTOMATIC_STORES = 64
_SAVED = ("floor_seq", "count", "bytes")
_COUNTERS = np.dtype([(name, np.int64) for name in (*_SAVED, "changed")])
SYSTEM_STORES = (
    ("!dead/", "!dead", Limits()),
    ("!redriven/", "!redriven", Limits(delete_when_acked=True)),
    ("!system/metrics", "!metrics", Limits(retention=Age(86_400), drop_unacked=True)),
    ("!", "!system", Limits()),
)
_PLAIN_FOLDER = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9][a-z0-9_.-]{0,63}(?<!\.)"
)
_PLACEHOLDER = re.compile(r"\{(topic|root)\}")


def folder_name(store: str) -> str:
    """Distinct for distinct stores on any disk, also one that folds case or normalises Unicode."""
    if _PLAIN_FOLDER.fullmatch(store):
        return store
    slug = re.sub(r"[^a-z0-9]+", "-", store.lower()).strip("-")[:40]
    return f"{slug or 'store'}~{hashlib.sha256(store.encode()).hexdigest()[:16]}"


@dataclass(eq=False)
class Store:
    id: int
    name: str
    rule: str | None
    limits: Limits

    @cached_property
    def folder(self) -> str:
        return folder_name(self.name)

    @cached_property
    def system(self) -> bool:
        return is_system(self.name)

    @property
    def is_capped(self) -> bool:
        return self.limits.max_messages is not None or self.limits.max_bytes is not None


class Stores:
    def __init__(self, state: State, settings: Settings) -> None:
        self._most = settings.max_stores
        self._rules = {rule.name: (Patterns.parse(rule.topics), rule) for rule in settings.stores}
        self.all: list[Store] = []
        self.named: dict[str, Store] = {}
        self._adopted: set[Store] = set()
        rows = state.read(SQL["stores"]).fetchall()
        self.counters: NDArray[np.void] = np.array([(*row[4:], 0) for row in rows], _COUNTERS)
        """By store id. Messages below `floor_seq` have expired, and the others are counted."""
        for store_id, name, rule, limits, *_ in rows:
            store = self.named[name] = Store(store_id, name, rule, codec.from_json(limits, Limits))
            self.all.append(store)
            if configured := self._rules.get(name) or self._rules.get(rule):
                self._adopt(store, configured[1])
        self._saved = len(rows)
        self.any_refuses = any(
            limits.when_full == "refuse" and (limits.max_messages, limits.max_bytes) != (None, None)
            for limits in (*settings.stores, *(store.limits for store in self.all))
        )

    def route(self, topic: str) -> Store:
        """The store for a topic's new messages, made if need be."""
        if is_system(topic):
            _, name, limits = next(row for row in SYSTEM_STORES if topic.startswith(row[0]))
            return self.named.get(name) or self._add(name, None, limits)
        name, rule = self._place(topic)
        if (store := self.named.get(name)) is None:
            if len(self.all) >= self._most:
                raise LimitReachedError(
                    f"The topic {topic!r} needs a new store, and there are {self._most} already. "
                    "Raise max_stores, or put several topics in one store."
                )
            return self._add(name, *((rule.name, rule.limits()) if rule else (None, Limits())))
        if rule:
            self._adopt(store, rule)
        return store

    def _place(self, topic: str) -> tuple[str, StoreSettings | None]:
        parts = {"topic": topic, "root": re.split(r"[./]", topic, maxsplit=1)[0]}
        rule = next((rule for topics, rule in self._rules.values() if topics.matches(topic)), None)
        name = _PLACEHOLDER.sub(lambda found: parts[found[1]], rule.name if rule else "{root}")
        if not self._may_use(name, rule):
            name = DEFAULT_STORE
            rule = self._rules[name][1] if name in self._rules else None
        return name, rule

    def destination(self, topic: str) -> tuple[str, Limits]:
        """The name and limits of the store that `route` would give a user's topic."""
        name, rule = self._place(topic)
        store = self.named.get(name)
        return name, rule.limits() if rule else store.limits if store else Limits()

    def _may_use(self, name: str, rule: StoreSettings | None) -> bool:
        """A topic never lands in another rule's store, whose retention was not meant for it."""
        store = self.named.get(name)
        owner = name if name in self._rules else store.rule if store else None
        if not name or (owner in self._rules and owner != (rule and rule.name)):
            return False
        return bool(rule or store) or self._count_automatic() < MAX_AUTOMATIC_STORES

    def _count_automatic(self) -> int:
        return sum(not (s.rule or s.system or s.name == DEFAULT_STORE) for s in self.all)

    def _add(self, name: str, rule: str | None, limits: Limits) -> Store:
        store = self.named[name] = Store(len(self.all), name, rule, limits)
        self.all.append(store)
        self.counters = np.append(self.counters, np.zeros(1, _COUNTERS))
        return store

    def _adopt(self, store: Store, rule: StoreSettings) -> None:
        if (store.rule, store.limits) != (rule.name, rule.limits()):
            store.rule, store.limits = rule.name, rule.limits()
            self._adopted.add(store)

    def floor(self, store: Store) -> int:
        return int(self.counters["floor_seq"][store.id])

    def count(self, added: Added) -> None:
        np.add.at(self.counters["count"], added.stores, added.counts)
        np.add.at(self.counters["bytes"], added.stores, added.sizes)
        self.counters["changed"][added.stores] = 1

    def discount(self, store: Store, removed: Tally, floor_seq: int) -> None:
        counters = self.counters[store.id]
        counters["count"] -= removed["count"].sum()
        counters["bytes"] -= removed["bytes"].sum()
        counters["floor_seq"] = floor_seq
        counters["changed"] = 1

    def additions(self) -> Change:
        """Records the stores that the state does not have yet. Call `added` when it is on disk."""
        new = self.all[self._saved :]
        rows = [(store.id, store.name, store.rule, codec.to_json(store.limits)) for store in new]
        return lambda connection: rows and connection.executemany(SQL["add_store"], rows)

    def added(self) -> None:
        self._saved = len(self.all)

    def changes(self) -> Change:
        """Records the limits and counters that changed since the last call."""
        rules = [(store.rule, codec.to_json(store.limits), store.id) for store in self._adopted]
        self._adopted = set()
        counters = changed_rows(self.counters, _SAVED)

        def change(connection: sqlite3.Connection) -> None:
            connection.executemany(SQL["save_store_rule"], rules)
            connection.execute(SQL["save_stores"], (codec.to_json(counters.tolist()).decode(),))

        return change
