"""Users' ids within the deduplication window.

An id is known by a salted 128-bit hash of it and its topic. New ones are durable in the journal's
blocks, so they wait in memory and go to SQLite in bulk when the counters do. There they are kept in
generations, which expire whole, and a Bloom filter for each spares most look-ups.
"""

import sqlite3
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from bus_core import codec
from bus_core.log.block import Block
from bus_core.log.journal import Journal
from bus_core.log.state import Change, State
from bus_core.log.tally import runs
from bus_core.schema import Ints, as_column, numbers
from bus_core.statements import statements

SQL = statements("log")
GENERATION_IDS = 1_600_000
NO_ID = bytes(16)
"""The hash of a message that has no id."""
_BUCKETS = 1 << 14
_FILTER_WORDS = 1 << 19
_MOST_FILTERS = 64
# A record is five numbers: the two halves of a hash, and an Original.
_NUMBER, _WIDTH = np.dtype("<i8"), 5


class Original(NamedTuple):
    seq: int
    topic_seq: int
    receive_ns: int


def _halves(hashes: list[bytes]) -> Ints:
    return np.frombuffer(b"".join(hashes), _NUMBER).reshape(-1, 2)


def _records(packed: bytes | bytearray) -> Ints:
    return np.frombuffer(packed, _NUMBER).reshape(-1, _WIDTH)


def _buckets(halves: Ints) -> Ints:
    return (halves[:, 0] % _BUCKETS).astype(np.int16)


def _listed(numbers: Ints) -> str:
    return codec.to_json(numbers.tolist()).decode()


def _probes(halves: Ints) -> tuple[Ints, Ints]:
    """For each hash, a word of a filter and six bits in it."""
    shifts = halves[:, 1] >> np.arange(0, 36, 6)[:, None] & 63
    return halves[:, 0] % _FILTER_WORDS, np.bitwise_or.reduce(1 << shifts)


@dataclass(eq=False)
class _Generation:
    number: int
    latest_ns: int
    filter: NDArray[np.int64] | None = None
    """With none, every hash is looked up."""
    first_ns: int = 0
    count: int = GENERATION_IDS


@dataclass(eq=False)
class _Unsaved:
    rows: dict[bytes, int] = field(default_factory=dict)
    records: bytearray = field(default_factory=bytearray)


class RecentIds:
    def __init__(self, state: State, journal: Journal, window_ns: int) -> None:
        self._state = state
        self._journal = journal
        self._window_ns = window_ns
        [(self._salt,)] = state.read(SQL["id_salt"])
        self._unsaved = [_Unsaved()]
        """The last takes new ids, and the others are being saved."""
        self._generations = [_Generation(*row) for row in state.read(SQL["id_generations"])]
        for generation in self._generations[-_MOST_FILTERS:]:
            if journal.now()[0] - generation.latest_ns <= window_ns:
                generation.filter = self._read_filter(generation)
        for block in journal.tail.after(journal.counted_at_start):
            self.remember(block, self.hashes(block.topic_ids, block.batch["id"]))
        journal.before_save.append(self._defer)

    def hashes(self, topic_ids: Ints, ids: pa.Array) -> list[bytes]:
        """An id repeats only on its own topic. The list is empty if no message has one."""
        if ids.null_count == len(ids):
            return []
        # The topic is hashed with the id. As a seed it would collide: XXH3 merely XORs that in.
        named = pc.binary_join_element_wise(as_column(topic_ids).cast(pa.string()), ids, ":")
        given = named.view(pa.binary()).to_numpy(zero_copy_only=False)
        if ids.null_count:
            return [xxh3_128_digest(each, self._salt) if each else NO_ID for each in given]
        return list(map(xxh3_128_digest, given, repeat(self._salt)))

    def find(self, hashes: list[bytes], now_ns: int) -> dict[int, Original]:
        """By position in `hashes`, the messages that had these ids within the window."""
        halves, found = _halves(hashes), []
        words, bits = _probes(halves)
        for generation in self._generations:
            if now_ns - generation.latest_ns > self._window_ns:
                continue
            known = generation.filter
            if len(maybe := halves if known is None else halves[known[words] & bits == bits]):
                saved = self._saved(generation, _buckets(maybe))
                found += saved[np.isin(saved[:, 0], maybe[:, 0])].tolist()
        for unsaved in self._unsaved:
            if rows := [unsaved.rows[each] for each in unsaved.rows.keys() & hashes]:
                found += _records(unsaved.records)[rows].tolist()
        originals = {
            (high, low): Original(*rest)
            for high, low, *rest in found
            if now_ns - rest[-1] < self._window_ns
        }
        pairs = enumerate(map(tuple, halves.tolist()) if originals else ())
        return {position: originals[pair] for position, pair in pairs if pair in originals}

    def _saved(self, generation: _Generation, buckets: Ints) -> Ints:
        rows = self._state.read(SQL["find_ids"], (generation.number, _listed(buckets)))
        return _records(b"".join([packed for _, packed in rows]))

    def remember(self, block: Block, hashes: list[bytes]) -> None:
        """With no wait after the block's commit, so that no save comes between."""
        batch, unsaved = block.batch, self._unsaved[-1]
        if hashes:
            first = len(unsaved.records) // (_WIDTH * _NUMBER.itemsize)
            unsaved.rows.update(zip(hashes, range(first, first + len(hashes)), strict=True))
            unsaved.rows.pop(NO_ID, None)
            columns = [_halves(hashes), *(numbers(batch, name) for name in Original._fields)]
            unsaved.records += np.column_stack(columns).astype(_NUMBER).tobytes()

    def _defer(self) -> None:
        self._drop_saved()
        if not (unsaved := self._unsaved[-1]).rows:
            unsaved.records.clear()
            return
        records = _records(unsaved.records)
        records, now_ns = records[records[:, :2].any(axis=1)], self._journal.latest_ns
        generation = self._open_generation(now_ns)
        generation.count += len(records)
        generation.latest_ns = now_ns
        if generation.filter is not None:
            np.bitwise_or.at(generation.filter, *_probes(records))

        def change(connection: sqlite3.Connection) -> None:
            order, starts = runs(buckets := _buckets(records))
            size, counts = _WIDTH * _NUMBER.itemsize, np.diff(starts, append=len(records))
            places = np.column_stack([buckets[order[starts]], starts * size + 1, counts * size])
            values = (generation.number, records.take(order, axis=0).data, _listed(places))
            connection.execute(SQL["save_id_generation"], (generation.number, now_ns))
            connection.execute(SQL["add_ids"], values)

        self._unsaved.append(_Unsaved())
        self._journal.defer(unsaved, change)

    def _open_generation(self, now_ns: int) -> _Generation:
        last = self._generations[-1] if self._generations else _Generation(0, 0)
        if last.count >= GENERATION_IDS or now_ns - last.first_ns > self._window_ns:
            empty = np.zeros(_FILTER_WORDS, np.int64)
            self._generations.append(last := _Generation(last.number + 1, now_ns, empty, now_ns, 0))
            for old in self._generations[:-_MOST_FILTERS]:
                old.filter = None
        return last

    def forget(self, hashes: list[bytes]) -> Change:
        """For ids whose blocks have left the journal."""
        self._drop_saved()
        halves, generations = _halves(hashes), [each.number for each in self._generations]

        def change(connection: sqlite3.Connection) -> None:
            buckets = _listed(np.unique(_buckets(halves)))
            for number in generations:
                rows = connection.execute(SQL["find_ids"], (number, buckets)).fetchall()
                saved = _records(b"".join([packed for _, packed in rows]))
                counts = [len(packed) // (_WIDTH * _NUMBER.itemsize) for _, packed in rows]
                gone, ends = np.isin(saved[:, 0], halves[:, 0]), np.cumsum(counts, dtype=np.int64)
                for index in np.unique(ends.searchsorted(gone.nonzero()[0], "right")):
                    own = slice(ends[index] - counts[index], ends[index])
                    kept = saved[own][~gone[own]].tobytes()
                    connection.execute(SQL["replace_ids"], (kept, rows[index][0]))

        return change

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

    def _read_filter(self, generation: _Generation) -> NDArray[np.int64]:
        known = np.zeros(_FILTER_WORDS, np.int64)
        for buckets in np.arange(_BUCKETS).reshape(-1, 256):
            np.bitwise_or.at(known, *_probes(self._saved(generation, buckets)))
        return known
