"""The journal, and the memory that is derived from it.

A block is counted and shown to readers only after it is on disk, so a failed commit leaves nothing
to undo. Counters are saved when the journal is trimmed, and recovered from it otherwise.
"""

import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Any

from gevent.event import Event
from gevent.lock import Semaphore

from bus_core.clock import SteadyClock
from bus_core.days import Day, day_at
from bus_core.errors import BusError, CannotStartError
from bus_core.log import block as blocks
from bus_core.log import spool
from bus_core.log.block import Added, Block, Commit
from bus_core.log.spool import SPOOL_FOLDER, WORTH_SPOOLING, Extent, Spool
from bus_core.log.state import STATE_FILE, Change, State
from bus_core.log.stores import Stores
from bus_core.log.tail import Tail
from bus_core.log.topics import Topics
from bus_core.settings import Settings
from bus_core.statements import statements

SQL = statements("log")
_COPY_PATIENCE = 120


def read_blocks(root: Path, rows: Iterable[Any], counted_seq: int) -> Iterator[Commit | str]:
    """Each block of the journal's rows in order or, in its place, what is wrong with it."""
    reached = None
    for last_seq, checksum, head, body, *extent in rows:
        try:
            body = spool.read(root, Extent(*extent)) if body is None else body
            commit = blocks.decode(checksum, head, body)
        except (ValueError, TypeError) as error:
            yield f"the journal's block that ends at seq {last_seq}: {error}"
        else:
            if commit.block.first_seq > (expected := (reached or counted_seq) + 1):
                yield f"the journal's block from seq {expected} is missing"
            yield commit
        reached = last_seq
    if reached and reached < counted_seq:
        yield f"the journal's block that ends at seq {counted_seq} is missing"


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
        self.on_commit: list[Callable[[Block, Added], None]] = []
        """Told of each block as it becomes visible. They must not wait."""
        self.before_save: list[Callable[[], None]] = []
        """They may `defer` changes, and must not wait."""
        self.counted_at_start: int = counted_seq
        self._trimmed_seq = 0
        self._deferred: dict[Hashable, Change] = {}
        self._saving = Semaphore()
        self._spool = Spool(settings.root, state.read(SQL["spooled"]).fetchall())
        self._failed = False
        self._copying = 0
        self._copied = Event()
        self._recover(settings.root, counted_seq)

    def _recover(self, root: Path, counted_seq: int) -> None:
        for found in read_blocks(root, self._state.read(SQL["blocks"]), counted_seq):
            if isinstance(found, str):
                raise CannotStartError(
                    f"{root / STATE_FILE} or the folder `{SPOOL_FOLDER}` beside it is damaged: "
                    f"{found}. Nothing was changed; restore a backup, or run `bus rebuild`."
                )
            if found.block.last_seq > counted_seq:
                self._show(found)
            else:
                self.tail.append(found.block)

    def now(self) -> tuple[int, Day]:
        """The time and day of a message received now. Neither ever goes back."""
        self.latest_ns = max(self.latest_ns, self._clock.now_ns())
        self._day = day_at(self.latest_ns, self._zone, self._day)
        return self.latest_ns, self._day

    def append(self, commit: Commit, also: Iterable[Change]) -> None:
        """Makes a block durable, in one transaction with `also`. One call at a time."""
        if self._failed:
            # A start may find a commit that failed, until another has gone through.
            self._state.write(lambda _: None)
            self._state.alone(lambda _: self._spool.take_back(commit.block.first_seq - 1))
        changes = (self.stores.additions(), self.topics.additions(), *also)
        last_seq, trimmed = commit.block.last_seq, self._spare_seq

        def change(connection: sqlite3.Connection) -> None:
            checksum, head, body = blocks.encode(commit)
            if body.size < WORTH_SPOOLING:
                held: tuple[object, ...] = (body, None, None, None)
            else:
                held = (None, *self._spool.write(body, last_seq, trimmed))
            connection.execute(SQL["append_block"], (last_seq, checksum, head, *held))
            for other in changes:
                other(connection)

        self._failed = True
        self._state.write(change)
        self._failed = False
        self.stores.added()
        self.topics.added()
        self._show(commit)

    def _show(self, commit: Commit) -> None:
        header, _, block, added = commit
        self.topics.count(added, header.receive_ns)
        self.stores.count(added)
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

    @property
    def _spare_seq(self) -> int:
        return 0 if self._copying else self._trimmed_seq

    @contextmanager
    def being_copied(self) -> Iterator[None]:
        """Meanwhile no spooled body is written over or deleted."""
        self._copying += 1
        try:
            yield
        finally:
            self._copying -= 1
            self._copied.set()

    def shrink(self) -> None:
        """Gives back the room of the blocks that have left."""
        trimmed = self._spare_seq
        self._state.alone(lambda _: self._spool.drop_spare(trimmed))
        if not self._copying:  # Commits would wait for the copy.
            self._state.shrink()

    def scrub(self) -> bool:
        """Leaves no byte of the blocks that have left. False if a reader is in the way."""
        while self._copying:
            self._copied.clear()
            if not self._copied.wait(_COPY_PATIENCE):
                return False
        self._state.alone(self._spool.empty)
        return self._state.scrub()

    def close(self) -> None:
        with suppress(BusError):
            self._state.alone(lambda _: self._spool.drop_spare(self._trimmed_seq))
