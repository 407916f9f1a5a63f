"""Producers' latest answers, which make their retries safe."""

import sqlite3

import msgspec

from bus_core.errors import StaleBatchError
from bus_core.log.state import Change, State
from bus_core.statements import statements
from bus_core.times import SECOND

SQL = statements("log")
KEPT_ANSWERS = 16
PRODUCER_LIFE_NS = 7 * 86_400 * SECOND


class Outcome(msgspec.Struct, array_like=True, gc=False):
    """What a publish did. The new messages have the seqs from `seq` on.

    If all were duplicates, the numbers are those of the first one's original.
    """

    count: int
    duplicates: int
    seq: int
    topic_seq: int
    receive_ns: int


class Producers:
    def __init__(self, state: State) -> None:
        self._state = state
        self._next_expiry_ns = 0

    def outcome(self, name: str, batch: int) -> Outcome | None:
        """The first answer to this batch, or None if it is new."""
        for found, outcome in self._state.read(SQL["producer_outcome"], (name, batch)).fetchall():
            if found != batch:
                raise StaleBatchError(
                    f"Producer {name!r} has sent batch {found}, and no answer to batch {batch} is "
                    "kept. Batch numbers must rise; a new run needs a new producer name."
                )
            return msgspec.msgpack.decode(outcome, type=Outcome)
        return None

    @staticmethod
    def remember(name: str, batch: int, outcome: Outcome, now_ns: int) -> Change:
        def change(connection: sqlite3.Connection) -> None:
            row = (name, batch, now_ns, msgspec.msgpack.encode(outcome))
            connection.execute(SQL["save_producer_outcome"], row)
            connection.execute(SQL["trim_producer"], {"name": name, "keep": KEPT_ANSWERS})

        return change

    def expire(self, now_ns: int) -> None:
        if now_ns >= self._next_expiry_ns:
            self._state.execute(SQL["expire_producers"], (now_ns - PRODUCER_LIFE_NS,))
            self._next_expiry_ns = now_ns + 3600 * SECOND
