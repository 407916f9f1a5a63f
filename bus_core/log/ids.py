"""Users' ids within the deduplication window.

New ids are durable in the journal's blocks, so they wait in memory and go to SQLite in bulk when
the counters do. There they are kept in generations small enough to write to cheaply, and a Bloom
filter for each spares most look-ups.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import gevent
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bus_core import codec
from bus_core.log.block import Block
from bus_core.log.journal import Journal
from bus_core.log.state import Change, State
from bus_core.schema import Ints, numbers
from bus_core.statements import statements

SQL = statements("log")
GENERATION_IDS = 400_000
_FILTER_WORDS = 1 << 17
_MOST_FILTERS = 128
Words = NDArray[np.uint64]


class Original(NamedTuple):
    seq: int
    topic_seq: int
    receive_ns: int


def id_names(topic_ids: Ints, ids: pa.Array) -> list[str | None]:
    """An id repeats only on its own topic."""
    joined = pc.binary_join_element_wise(pa.array(topic_ids).cast(pa.string()), ids, ":")
    names: list[str | None] = joined.to_numpy(zero_copy_only=False).tolist()
    return names


def _probes(names: list[str | None]) -> tuple[Ints, Words]:
    """For each name, a word of a filter and six bits in it. They hold for this process alone."""
    hashes = np.fromiter(map(hash, names), np.int64, len(names))
    shifts = (hashes[:, None] >> np.arange(20, 56, 6) & 63).astype(np.uint64)
    return hashes % _FILTER_WORDS, np.bitwise_or.reduce(np.uint64(1) << shifts, axis=1)


@dataclass(eq=False)
class _Generation:
    number: int
    latest_ns: int
    filter: Words | None = None
    """With none, every name is looked up."""
    first_ns: int = 0
    count: int = GENERATION_IDS


@dataclass(eq=False)
class _Unsaved:
    rows: dict[str | None, int] = field(default_factory=dict)
    originals: bytearray = field(default_factory=bytearray)
    """By row, three little-endian 64-bit numbers."""


def _original(packed: bytes | bytearray, row: int = 0) -> Original:
    return Original(*np.frombuffer(packed, "<i8", 3, 24 * row).tolist())


class RecentIds:
    def __init__(self, state: State, journal: Journal, window_ns: int) -> None:
        self._state = state
        self._journal = journal
        self._window_ns = window_ns
        self._unsaved = [_Unsaved()]
        """The last takes new ids, and the others are being saved."""
        self._generations = [_Generation(*row) for row in state.read(SQL["id_generations"])]
        for block in journal.tail.after(journal.counted_at_start):
            self._remember(block)
        journal.on_commit.append(lambda block, _: self._remember(block))
        journal.before_save.append(self._defer)

    def find(self, names: list[str | None], now_ns: int) -> dict[int, Original]:
        """By position in `names`, the messages that had these ids within the window."""
        found, (words, bits) = {}, _probes(names)
        for generation in self._generations:
            known = generation.filter
            maybe = (
                np.arange(len(names))
                if known is None
                else np.flatnonzero(known[words] & bits == bits)
            )
            if positions := maybe.tolist():
                listed = codec.to_json([names[position] for position in positions]).decode()
                [(rows,)] = self._state.read(SQL["find_ids"], (listed, generation.number))
                for index, packed in msgspec.json.decode(rows):
                    found[positions[index]] = _original(bytes.fromhex(packed))
        for unsaved in self._unsaved:
            if not unsaved.rows.keys().isdisjoint(names):
                for position, row in enumerate(map(unsaved.rows.get, names)):
                    if row is not None:
                        found[position] = _original(unsaved.originals, row)
        return {
            at: first for at, first in found.items() if now_ns - first.receive_ns < self._window_ns
        }

    def _remember(self, block: Block) -> None:
        batch, unsaved = block.batch, self._unsaved[-1]
        if (ids := batch["id"]).null_count < len(ids):
            first = len(unsaved.originals) // 24
            unsaved.rows.update(
                zip(id_names(block.topic_ids, ids), range(first, first + len(ids)), strict=True)
            )
            unsaved.rows.pop(None, None)
            columns = [numbers(batch, name) for name in Original._fields]
            unsaved.originals += np.column_stack(columns).astype("<i8").tobytes()

    def _defer(self) -> None:
        self._drop_saved()
        if not (unsaved := self._unsaved[-1]).rows:
            return
        names, now_ns = list(unsaved.rows), self._journal.latest_ns
        generation = self._open_generation(now_ns)
        generation.count += len(names)
        generation.latest_ns = now_ns
        if generation.filter is not None:
            np.bitwise_or.at(generation.filter, *_probes(names))
        rows = np.fromiter(unsaved.rows.values(), np.int64, len(names))
        originals = np.frombuffer(unsaved.originals, "V24")[rows].tobytes()
        values = (generation.number, originals, codec.to_json(names).decode())
        head = (generation.number, now_ns)
        self._unsaved.append(_Unsaved())
        self._journal.defer(
            unsaved,
            lambda connection: (
                connection.execute(SQL["save_id_generation"], head),
                connection.execute(SQL["add_ids"], values),
            ),
        )

    def _open_generation(self, now_ns: int) -> _Generation:
        last = self._generations[-1] if self._generations else _Generation(0, 0)
        if last.count >= GENERATION_IDS or now_ns - last.first_ns > self._window_ns:
            empty = np.zeros(_FILTER_WORDS, np.uint64)
            self._generations.append(last := _Generation(last.number + 1, now_ns, empty, now_ns, 0))
            for old in self._generations[:-_MOST_FILTERS]:
                old.filter = None
        return last

    def forget(self, names: list[str | None]) -> Change:
        """For ids whose blocks have left the journal."""
        self._drop_saved()
        generations = [generation.number for generation in self._generations]
        values = (codec.to_json(generations).decode(), codec.to_json(names).decode())
        return lambda connection: connection.execute(SQL["forget_ids"], values)

    def _drop_saved(self) -> None:
        self._unsaved[:-1] = filter(self._journal.is_deferred, self._unsaved[:-1])

    def keep_house(self, now_ns: int) -> None:
        """Works in small steps, so that commits go on in between."""
        self._drop_saved()
        while self._generations and now_ns - self._generations[0].latest_ns > self._window_ns:
            oldest = self._generations[0]
            oldest.count = GENERATION_IDS  # It takes no more.
            if not self._state.execute(SQL["expire_ids"], (oldest.number,)):
                self._state.execute(SQL["forget_id_generation"], (oldest.number,))
                self._generations = [each for each in self._generations if each is not oldest]
        recent = self._generations[-_MOST_FILTERS:]
        if unfiltered := next((each for each in recent if each.filter is None), None):
            unfiltered.filter = self._read_filter(unfiltered)

    def _read_filter(self, generation: _Generation) -> Words:
        """For a generation from before the start, which takes no more ids."""
        known, after = np.zeros(_FILTER_WORDS, np.uint64), ""
        while True:
            [(names, after)] = self._state.read(SQL["ids_after"], (generation.number, after))
            if after is None:
                return known
            np.bitwise_or.at(known, *_probes(msgspec.json.decode(names)))
            gevent.sleep(0.001)
