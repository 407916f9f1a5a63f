"""What each store has in the journal and not yet in a file, and when that is due. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby

import numpy as np
import pyarrow as pa

from bus_core.log.block import Block
from bus_core.log.duckfile import ROW_GROUP
from bus_core.log.stores import Store
from bus_core.log.tally import runs
from bus_core.schema import Ints, envelope_bytes, numbers

PIECE_BYTES = 48 << 20
"""The most that one row group holds, and so the most that a reader decompresses at once."""
MAX_WAIT = 60.0
_SORT_BYTES = 16 << 20


@dataclass(slots=True)
class Waiting:
    first_seq: int
    last_seq: int
    since: float
    count: int = 0
    nbytes: float = 0


@dataclass(slots=True)
class Piece:
    """Rows of one store and day, for one append."""

    day: date
    rows: pa.Table
    topic_ids: Ints
    nbytes: int
    full: bool = False


class Backlog:
    def __init__(self, piece_bytes: int) -> None:
        self.piece_bytes = min(piece_bytes, PIECE_BYTES)
        self.stores: dict[int, Waiting] = {}

    def add(self, block: Block, store_ids: Ints, now: float) -> bool:
        """Counts the rows of a block that have these stores. Says whether one of them is full."""
        counts = np.bincount(store_ids)
        ids = counts.nonzero()[0]
        row_bytes = block.row_bytes
        first_seq, last_seq, full = block.first_seq, block.last_seq, False
        for store_id, count in zip(ids.tolist(), counts[ids].tolist(), strict=True):
            if (waiting := self.stores.get(store_id)) is None:
                waiting = self.stores[store_id] = Waiting(first_seq, last_seq, now)
            waiting.last_seq = last_seq
            waiting.count += count
            waiting.nbytes += count * row_bytes
            full = full or self.is_full(waiting)
        return full

    def is_full(self, waiting: Waiting) -> bool:
        return waiting.count >= ROW_GROUP or waiting.nbytes >= self.piece_bytes

    def remove(self, store_id: int, count: int, last_seq: int) -> None:
        waiting = self.stores[store_id]
        waiting.nbytes *= 1 - count / waiting.count
        waiting.count -= count
        waiting.first_seq = max(waiting.first_seq, last_seq + 1)
        if not waiting.count:
            del self.stores[store_id]

    def from_users(self, stores: list[Store]) -> int:
        """How many messages wait, without the bus's own. `stores` is all of them, by id."""
        return sum(waiting.count for i, waiting in self.stores.items() if not stores[i].system)

    def first_seq(self, head: int) -> int:
        """All that is below it is in files."""
        return min((waiting.first_seq for waiting in self.stores.values()), default=head + 1)


def _stretches(blocks: list[Block]) -> Iterator[list[Block]]:
    """Neighbours of one day, few enough to sort as a copy."""
    totals = np.cumsum([block.nbytes for block in blocks]) // _SORT_BYTES
    pairs = zip(blocks, totals.tolist(), strict=True)
    for _, stretch in groupby(pairs, lambda pair: (pair[0].day, pair[1])):
        yield [block for block, _ in stretch]


def split_by_store(blocks: list[Block], archived: Ints, most_bytes: int) -> dict[int, list[Piece]]:
    """Each store's rows after its seq in `archived`, in pieces to append."""
    parts: defaultdict[tuple[int, date], list[tuple[pa.Table, Ints]]] = defaultdict(list)
    for stretch in _stretches(blocks):
        store_ids = np.concatenate([block.store_ids for block in stretch])
        seqs = np.arange(stretch[0].first_seq, stretch[-1].last_seq + 1)
        wanted = (seqs > archived[store_ids]).nonzero()[0]
        if not len(wanted):
            continue
        order, starts = runs(store_ids[wanted])
        picked = wanted[order]
        rows = pa.Table.from_batches([block.batch for block in stretch])
        unbroken = len(starts) == 1 and picked[-1] - picked[0] + 1 == len(picked)
        rows = rows.slice(picked[0], len(picked)) if unbroken else rows.take(picked)
        topic_ids = np.concatenate([block.topic_ids for block in stretch])[picked]
        for start, stop in zip(starts, [*starts[1:], len(picked)], strict=True):
            key = (int(store_ids[picked[start]]), stretch[0].day)
            parts[key].append((rows[start:stop], topic_ids[start:stop]))
    pieces: defaultdict[int, list[Piece]] = defaultdict(list)
    for (store_id, day), found in parts.items():
        tables, ids = zip(*found, strict=True)
        pieces[store_id] += _cut(day, pa.concat_tables(tables), np.concatenate(ids), most_bytes)
    return pieces


def _cut(day: date, rows: pa.Table, topic_ids: Ints, most_bytes: int) -> Iterator[Piece]:
    """Into whole row groups, which DuckDB writes fastest and smallest, and a remainder."""
    count, start = len(rows), 0
    ends = (numbers(rows, "size") + envelope_bytes(rows) // count).cumsum(dtype=np.int64)
    while start < count:
        before = ends[start - 1] if start else 0
        stop = min(int(ends.searchsorted(before + most_bytes)) + 1, start + ROW_GROUP)
        nbytes = int(ends[min(stop, count) - 1] - before)
        yield Piece(day, rows[start:stop], topic_ids[start:stop], nbytes, stop <= count)
        start = stop
