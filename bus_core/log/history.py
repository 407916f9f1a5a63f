"""Reads a window of `seq` from the files of all stores, in one order and in bounded memory."""

from collections import deque
from dataclasses import dataclass, replace
from functools import partial

import gevent
import numpy as np
import pyarrow as pa

from bus_core.errors import BusError, FileDamagedError
from bus_core.log import duckfile
from bus_core.log.catalog import Catalog, File
from bus_core.log.filter import Filter
from bus_core.log.tally import locate
from bus_core.log.topics import Topics
from bus_core.schema import COLUMNS, MESSAGES, Ints, Mask, numbers

WINDOW_ROWS = 65_536
WINDOW_BYTES = 24 << 20
_CACHE_BYTES = 96 << 20
_CACHE_WINDOWS = 64
_MOST_PREFETCHES = 4


@dataclass(frozen=True, slots=True)
class Scan:
    """What to read after a position. `columns` includes `seq` and `size`."""

    filter: Filter
    through: int
    rows: int = WINDOW_ROWS
    """How many rows the caller expects to need."""
    columns: tuple[str, ...] = COLUMNS
    seqs: Ints | None = None
    """If given, only these, in order."""


@dataclass(frozen=True, slots=True)
class Window:
    """All the matching rows in a range of seq, expired or not."""

    after: int
    through: int
    batch: pa.RecordBatch
    store_ids: Ints

    def rest(self, after: int, through: int) -> "Window":
        through = min(through, self.through)
        start, stop = numbers(self.batch, "seq").searchsorted([after, through], "right")
        return Window(after, through, self.batch[start:stop], self.store_ids[start:stop])

    def only(self, rows: Mask) -> "Window":
        if rows.all():
            return self
        return replace(self, batch=self.batch.filter(rows), store_ids=self.store_ids[rows])


def empty_batch(columns: tuple[str, ...]) -> pa.RecordBatch:
    return _EMPTY.select(columns)


_EMPTY = pa.RecordBatch.from_pylist([], MESSAGES)


def fitting(sizes: Ints, rows: int, nbytes: int) -> int:
    """How many of the first rows fit both limits."""
    return int(sizes[:rows].cumsum(dtype=np.int64).searchsorted(nbytes, "right"))


class History:
    def __init__(self, catalog: Catalog, topics: Topics) -> None:
        self._catalog = catalog
        self._topics = topics
        self._cache: deque[tuple[Filter, Window]] = deque()
        self._erasures = 0
        self._loading: dict[tuple[Filter, int], gevent.Greenlet[..., None]] = {}

    def window(self, scan: Scan, after: int) -> Window:
        """The next window. A reader that comes back for more gets larger ones, read ahead."""
        if scan.columns != COLUMNS:
            return self._load(scan, after)
        if loading := self._loading.get((scan.filter, after)):
            loading.join()
        if self._erasures != self._catalog.erasures:
            self._cache.clear()
        window = self._cached(scan.filter, after)
        if scan.seqs is not None:
            if not window:
                return self._load(scan, after)
            window = window.rest(after, scan.through)
            return window.only(locate(scan.seqs, numbers(window.batch, "seq"))[1])
        previous = self._cached(scan.filter, (window.after if window else after) - 1)
        if previous:
            rows = 8 * max(len((window or previous).batch), 128)
            scan = replace(scan, rows=max(scan.rows, rows))
        if not window:
            window = self._load_and_keep(scan, after)
        if previous and window.through < scan.through:
            self._prefetch(scan, window.through)
        return window.rest(after, scan.through)

    def _cached(self, wanted: Filter, after: int) -> Window | None:
        held = (w for f, w in reversed(self._cache) if w.after <= after < w.through and f == wanted)
        return next(held, None)

    def _prefetch(self, scan: Scan, after: int) -> None:
        def load() -> None:
            try:
                self._load_and_keep(scan, after)
            except BusError:
                pass  # The reader meets the same error if it gets this far.
            finally:
                del self._loading[key]

        key = (scan.filter, after)
        busy = key in self._loading or len(self._loading) >= _MOST_PREFETCHES
        if not busy and not self._cached(*key):
            self._loading[key] = gevent.spawn(load)

    def _load_and_keep(self, scan: Scan, after: int) -> Window:
        window = self._load(scan, after)
        if self._erasures != self._catalog.erasures:
            self._cache.clear()
            self._erasures = self._catalog.erasures
        self._cache.append((scan.filter, window))
        while len(self._cache) > _CACHE_WINDOWS or (
            sum(kept.batch.get_total_buffer_size() for _, kept in self._cache) > _CACHE_BYTES
        ):
            self._cache.popleft()
        return window

    def _load(self, scan: Scan, after: int) -> Window:
        while True:
            erasures = self._catalog.erasures
            parts, through = self._survey(scan, after)
            if "payload" in scan.columns:
                parts = {file: self._select(file, scan, after, through) for file in parts}
            if erasures == self._catalog.erasures:
                return _join(parts, scan.columns, after, through)

    def _survey(self, scan: Scan, after: int) -> tuple[dict[File, pa.Table], int]:
        """Finds where the window ends and which files it needs, without reading payloads."""
        wide = "payload" in scan.columns
        narrow = replace(scan, columns=("seq", "size")) if wide else scan
        rows, through = min(scan.rows, WINDOW_ROWS), scan.through
        parts: dict[File, pa.Table] = {}
        seqs = sizes = np.empty(0, np.int64)
        for file in self._catalog.between(after, through, scan.filter.store):
            if file.contents.first_seq > through:
                break
            try:
                part = self._select(file, narrow, after, through, rows)
            except FileDamagedError:
                if file.contents.first_seq <= after + 1:
                    raise
                through = file.contents.first_seq - 1
                break
            if len(part):
                parts[file] = part
                seqs = np.concatenate([seqs, numbers(part, "seq")])
                order = seqs.argsort(kind="stable")
                seqs, sizes = seqs[order], np.concatenate([sizes, numbers(part, "size")])[order]
                count = max(fitting(sizes, rows, WINDOW_BYTES), 1) if wide else min(len(seqs), rows)
                if count < len(seqs) or count == rows:
                    through = int(seqs[count - 1])
                    seqs, sizes = seqs[:count], sizes[:count]
        return {f: part for f, part in parts.items() if part["seq"][0].as_py() <= through}, through

    def _select(
        self, file: File, scan: Scan, after: int, through: int, limit: int | None = None
    ) -> pa.Table:
        nothing = pa.table(empty_batch(scan.columns))
        through = min(through, file.contents.last_seq)
        held = self._catalog.tally(file)
        held = held[(held["last_seq"] > after) & (held["first_seq"] <= through)]
        wanted = held[scan.filter.topic_mask(self._topics)[held["topic"]]]
        if not len(wanted):
            return nothing
        first = max(after + 1, int(wanted["first_seq"].min()))
        last = min(through, int(wanted["last_seq"].max()))
        conditions, tables = scan.filter.conditions(), {}
        if scan.seqs is not None:
            seqs = scan.seqs[slice(*scan.seqs.searchsorted([first, last + 1]))]
            if not len(seqs):
                return nothing
            first, last = seqs[0], seqs[-1]
            if len(seqs) < last - first + 1:
                tables["seqs"] = pa.table({"seq": seqs})
                conditions.append("seq IN (FROM seqs)")
        if len(wanted) < len(held):
            names = [self._topics.names[topic_id] for topic_id in wanted["topic"].tolist()]
            tables["topics"] = pa.table({"topic": names})
            conditions.append("topic IN (FROM topics)")
        condition = " AND ".join([f"seq BETWEEN {first} AND {last}", *conditions])
        select = partial(
            duckfile.select, columns=scan.columns, condition=condition, tables=tables, limit=limit
        )
        found = self._catalog.read(file, select)
        return nothing if found is None else found

    def close(self) -> None:
        gevent.joinall(list(self._loading.values()))


def _join(
    parts: dict[File, pa.Table], columns: tuple[str, ...], after: int, through: int
) -> Window:
    batches = [batch for part in parts.values() for batch in part.to_batches()]
    batch = batches[0] if len(batches) == 1 else pa.concat_batches([empty_batch(columns), *batches])
    store_ids = np.array([file.store.id for file in parts], np.int32)
    store_ids = store_ids.repeat([len(part) for part in parts.values()])
    seqs = numbers(batch, "seq")
    if (seqs[1:] < seqs[:-1]).any():
        order = seqs.argsort(kind="stable")
        batch, store_ids = batch.take(order), store_ids[order]
    return Window(after, through, batch, store_ids).rest(after, through)
