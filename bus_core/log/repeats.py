"""What makes a retry safe: producers' latest answers, and users' recent ids."""

import sqlite3
import struct
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bus_core import codec
from bus_core.errors import StaleBatchError
from bus_core.log.state import Change, State
from bus_core.schema import Ints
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


class Original(NamedTuple):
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


def id_names(topic_ids: Ints, ids: pa.Array) -> list[str | None]:
    """An id repeats only on its own topic."""
    joined = pc.binary_join_element_wise(pa.array(topic_ids).cast(pa.string()), ids, ":")
    names: list[str | None] = joined.to_numpy(zero_copy_only=False).tolist()
    return names


class RecentIds:
    def __init__(self, state: State, window_ns: int) -> None:
        self._state = state
        self._window_ns = window_ns
        self.generations: list[int] = []
        """When each began. One takes new ids for the length of a window."""
        latest = -1
        while (
            latest := state.read(SQL["next_id_generation"], (latest,)).fetchall()[0][0]
        ) is not None:
            self.generations.append(latest)

    def find(self, names: list[str | None], now_ns: int) -> dict[int, Original]:
        """By position in `names`, the messages that had these ids within the window."""
        values = {"names": codec.to_json(names).decode(), "cutoff": now_ns - self._window_ns}
        found = {}
        for generation in self.generations:
            [(rows,)] = self._state.read(SQL["find_ids"], values | {"generation": generation})
            for position, receive_ns, packed in msgspec.json.decode(rows):
                seq, topic_seq = struct.unpack("<qq", bytes.fromhex(packed))
                found[position] = Original(seq, topic_seq, receive_ns)
        return found

    def remember(self, names: list[str], seqs: Ints, topic_seqs: Ints, now_ns: int) -> Change:
        if not self.generations or now_ns - self.generations[-1] > self._window_ns:
            self.generations.append(now_ns)
        values = {
            "generation": self.generations[-1],
            "receive_ns": now_ns,
            "names": codec.to_json(names).decode(),
            "numbers": np.column_stack([seqs, topic_seqs]).astype("<i8").tobytes(),
        }
        return lambda connection: connection.execute(SQL["add_ids"], values)

    def forget(self, names: list[str | None]) -> Change:
        values = (codec.to_json(self.generations).decode(), codec.to_json(names).decode())
        return lambda connection: connection.execute(SQL["forget_ids"], values)

    def expire(self, now_ns: int) -> None:
        """Deletes in small steps, so that commits go on in between."""
        while self.generations:
            oldest, *later = self.generations
            ended = later[0] if later else oldest + self._window_ns
            if ended + self._window_ns >= now_ns:
                return
            if not self._state.execute(SQL["expire_ids"], (oldest,)):
                self.generations.remove(oldest)
