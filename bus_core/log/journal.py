"""The journal, and the memory that is derived from it.

A block is counted and shown to readers only after it is on disk, so a failed commit leaves nothing
to undo. Counters are saved when the journal is trimmed, and recovered from it otherwise.
"""

import sqlite3
from collections.abc import Callable, Hashable, Iterable
from datetime import date

import pyarrow as pa
from gevent.lock import Semaphore

from bus_core.clock import SteadyClock
from bus_core.days import Day, day_at
from bus_core.errors import CannotStartError
from bus_core.log import block as blocks
from bus_core.log.block import Block, Header
from bus_core.log.state import STATE_FILE, Change, State
from bus_core.log.stores import Stores
from bus_core.log.tail import Tail
from bus_core.log.tally import Tally, tally
from bus_core.log.topics import Topics
from bus_core.schema import distinct, numbers
from bus_core.settings import Settings
from bus_core.statements import statements

SQL = statements("log")


def _damaged(last_seq: int, cause: object) -> CannotStartError:
    return CannotStartError(
        f"The journal in {STATE_FILE} is damaged at the block that ends at seq {last_seq}: "
        f"{cause}. Nothing was changed; restore a backup, or run `bus rebuild`."
    )


class Journal:
    def __init__(self, state: State, settings: Settings, clock: SteadyClock) -> None:
        self._state = state
        self._clock = clock
        self._zone = settings.zone
        [(bus_id, counted_seq, latest_ns, day, day_end_ns)] = state.read(SQL["bus"])
        self.bus_id: str = bus_id
        self.epochs: list[tuple[int, int]] = state.read(SQL["epochs"]).fetchall()
        """Each epoch's id and the seq after which it began, oldest first."""
        self.latest_ns: int = latest_ns
        """No later message is received before this."""
        self._day = Day(date.fromisoformat(day), day_end_ns) if day else None
        self.stores = Stores(state, settings)
        self.topics = Topics(state, self.stores, settings.max_topics)
        self.tail = Tail(counted_seq)
        self.on_commit: list[Callable[[Block, Tally], None]] = []
        """Told of each block as it becomes visible. They must not wait."""
        self.before_save: list[Callable[[], None]] = []
        """They may `defer` changes, and must not wait."""
        self.counted_at_start: int = counted_seq
        self._trimmed_seq = 0
        self._deferred: dict[Hashable, Change] = {}
        self._saving = Semaphore()
        self._recover(counted_seq)

    def _recover(self, counted_seq: int) -> None:
        for last_seq, *row in self._state.read(SQL["blocks"]):
            try:
                header, drafts = blocks.decode(*row)
                expected = self.tail.head + 1
                if header.first_seq > expected:
                    raise ValueError(f"the block before it, from seq {expected}, is missing")
            except (ValueError, TypeError) as error:
                raise _damaged(last_seq, error) from None
            block = blocks.number(header, drafts, distinct(drafts.column("topic"))[1])
            if block.last_seq > counted_seq:
                self._show(header, block)
            else:
                self.tail.append(block)
        if self.tail.head < counted_seq:
            raise _damaged(counted_seq, "it is missing")

    def now(self) -> tuple[int, Day]:
        """The time and day of a message received now. Neither ever goes back."""
        self.latest_ns = max(self.latest_ns, self._clock.now_ns())
        self._day = day_at(self.latest_ns, self._zone, self._day)
        return self.latest_ns, self._day

    def append(
        self, header: Header, drafts: pa.RecordBatch, block: Block, also: Iterable[Change]
    ) -> None:
        """Makes a block durable, in one transaction with `also`. One call at a time."""
        changes = (self.stores.additions(), self.topics.additions(), *also)

        def change(connection: sqlite3.Connection) -> None:
            row = (block.last_seq, *blocks.encode(header, drafts))
            connection.execute(SQL["append_block"], row)
            for other in changes:
                other(connection)

        self._state.write(change)
        self.stores.added()
        self.topics.added()
        self._show(header, block)

    def _show(self, header: Header, block: Block) -> None:
        added = tally(block.topic_ids, numbers(block.batch, "seq"), numbers(block.batch, "size"))
        stores = block.store_ids[added["last_seq"] - block.first_seq]
        self.topics.count(added, stores, header.receive_ns)
        self.stores.count(stores, added)
        if header.receive_ns >= self.latest_ns:
            self.latest_ns, self._day = header.receive_ns, Day(header.day, header.day_end_ns)
        self.tail.append(block)
        for listener in self.on_commit:
            listener(block, added)

    def defer(self, key: Hashable, change: Change) -> None:
        """Has the next `save` make a change that belongs with the counters as they are now.

        It replaces an unsaved change with the same key.
        """
        self._deferred.pop(key, None)
        self._deferred[key] = change

    def is_deferred(self, key: Hashable) -> bool:
        return key in self._deferred

    def needs_saving(self, archived_seq: int) -> bool:
        return archived_seq > self._trimmed_seq or bool(self._deferred)

    def save(self, archived_seq: int = 0) -> None:
        """Saves counters, floors and the time, and drops the blocks up to `archived_seq`."""
        with self._saving:
            day = (self._day.date.isoformat(), self._day.end_ns) if self._day else (None, None)
            bus = (self.tail.head, self.latest_ns, *day)
            # Deferred, so that a failed save is made up for by the next.
            self.defer(object(), self.stores.changes())
            self.defer(object(), self.topics.changes())
            for listener in self.before_save:
                listener()
            changes = dict(self._deferred)

            def change(connection: sqlite3.Connection) -> None:
                connection.execute(SQL["save_bus"], bus)
                connection.execute(SQL["trim_journal"], (archived_seq,))
                for deferred in changes.values():
                    deferred(connection)

            self._state.write(change)
            self._deferred = {k: c for k, c in self._deferred.items() if changes.get(k) is not c}
            self._trimmed_seq = max(self._trimmed_seq, archived_seq)
