"""Counting messages by topic, a batch at a time. No I/O."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bus_core.schema import Ints, Mask

TALLY = np.dtype([(name, "<i8") for name in ("topic", "count", "bytes", "first_seq", "last_seq")])
Tally = NDArray[np.void]
"""One TALLY record per topic, in order of topic id."""


def runs(ids: Ints) -> tuple[Ints, Ints]:
    """The stable order that brings equal ids together, and where each id starts in that order."""
    order = ids.argsort(kind="stable")
    ordered = ids[order]
    is_start = np.ones(len(ids), np.bool_)
    is_start[1:] = ordered[1:] != ordered[:-1]
    return order, is_start.nonzero()[0]


def locate(sorted_values: Ints, values: Ints) -> tuple[Ints, Mask]:
    """Where each value is, and whether it is there at all."""
    if not len(sorted_values):
        return np.zeros(len(values), np.int64), np.zeros(len(values), np.bool_)
    indices = np.minimum(sorted_values.searchsorted(values), len(sorted_values) - 1)
    return indices, sorted_values[indices] == values


def _reduce(topics: Ints, counts: Ints, sizes: Ints, firsts: Ints, lasts: Ints) -> Tally:
    order, starts = runs(topics)
    result = np.empty(len(starts), TALLY)
    result["topic"] = topics[order[starts]]
    result["count"] = np.add.reduceat(counts[order], starts)
    result["bytes"] = np.add.reduceat(sizes[order], starts, dtype=np.int64)
    result["first_seq"] = np.minimum.reduceat(firsts[order], starts)
    result["last_seq"] = np.maximum.reduceat(lasts[order], starts)
    return result


def tally(topic_ids: Ints, seqs: Ints, sizes: Ints) -> Tally:
    """Of rows in seq order."""
    if len(seqs) and (topic_ids == topic_ids[0]).all():
        return np.array([(topic_ids[0], len(seqs), sizes.sum(), seqs[0], seqs[-1])], TALLY)
    return _reduce(topic_ids, np.ones(len(seqs), np.int64), sizes, seqs, seqs)


def combine(*tallies: Tally) -> Tally:
    records = np.concatenate(tallies)
    return _reduce(*(records[name] for name in TALLY.names or ()))


def changed_rows(counters: NDArray[np.void], names: Sequence[str]) -> Ints:
    """The index and the named fields of each record marked `changed`. It clears the marks."""
    ids = counters["changed"].nonzero()[0]
    counters["changed"][ids] = 0
    return np.column_stack([ids, *(counters[name][ids] for name in names)])
