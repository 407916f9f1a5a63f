"""Loads a window of `seq` from the files of all stores, in one order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bus_core.errors import BusError, FileDamagedError
from bus_core.log import duckfile
from bus_core.log.catalog import Catalog, File
from bus_core.log.filter import Filter
from bus_core.log.tally import Tally
from bus_core.log.topics import Topics
from bus_core.schema import COLUMNS, MESSAGES, Ints, Mask, as_column, numbers
from bus_core.threads import side_by_side

WINDOW_ROWS = 131_072
WINDOW_BYTES = 30 << 20
_FILES_A_QUERY = 16
_QUERIES_AT_ONCE = 3
_EMPTY = pa.RecordBatch.from_pylist([], MESSAGES)
_NO_ROWS = pa.table({})


@dataclass(frozen=True, slots=True)
class Scan:
    """What to read after a position. `columns` includes `seq` and `size`."""

    filter: Filter
    through: int
    rows: int = WINDOW_ROWS // 2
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


class _Part(NamedTuple):
    """Rows of some files, and each row's index among those."""

    files: list[File]
    rows: pa.Table
    owners: Ints

    def with_average_envelopes(self) -> "_Part":
        averages = [file.contents.envelope_bytes // file.contents.count for file in self.files]
        envelopes = as_column(np.take(averages, self.owners))
        return self._replace(rows=self.rows.append_column("envelope", envelopes))

    def files_through(self, seq: int) -> Iterable[File]:
        return compress(self.files, np.bincount(self.owners[numbers(self.rows, "seq") <= seq]))


def empty_batch(columns: tuple[str, ...]) -> pa.RecordBatch:
    return _EMPTY.select(columns)


def fitting(sizes: Ints, rows: int, nbytes: int) -> int:
    """How many of the first rows fit both limits."""
    return int(sizes[:rows].cumsum(dtype=np.int64).searchsorted(nbytes, "right"))


def weights(sizes: pa.Table, columns: tuple[str, ...]) -> Ints:
    """From the SIZES of rows, the bytes that each would take with these columns."""
    envelopes = numbers(sizes, "envelope")
    return envelopes + numbers(sizes, "size") if "payload" in columns else envelopes


def _is_wide(scan: Scan) -> bool:
    return "payload" in scan.columns or "tags" in scan.columns


def _is_slight(file: File) -> bool:
    """Whether its rows' envelopes are too little, all together, to be worth weighing."""
    return file.contents.envelope_bytes < WINDOW_BYTES // 64


def _groups(files: Iterable[File]) -> list[list[File]]:
    """Small files share a query, which costs more than each of them does.

    The first groups are short, since a short read may need no more.
    """
    groups: list[list[File]] = []
    filled = 0.0
    for file in files:
        held = file.contents
        filled += (share := max(held.count / WINDOW_ROWS, held.envelope_bytes / WINDOW_BYTES))
        if filled <= 1 and groups and len(groups[-1]) < min(len(groups), _FILES_A_QUERY):
            groups[-1].append(file)
        else:
            groups.append([file])
            filled = share
    return groups


class Windows:
    def __init__(self, catalog: Catalog, topics: Topics) -> None:
        self._catalog = catalog
        self._topics = topics

    def load(self, scan: Scan, after: int, ends_at: Callable[[int], None] | None = None) -> Window:
        """`ends_at` is told the window's last seq before its payloads are read."""
        while True:
            erasures = self._catalog.erasures
            parts, through = self._survey(scan, after)
            if ends_at:
                ends_at(through)
            if _is_wide(scan):
                files = [file for part in parts for file in part.files_through(through)]
                select = partial(self._select, scan=scan, after=after, through=through)
                parts = side_by_side(select, _groups(files), _QUERIES_AT_ONCE)
            if erasures == self._catalog.erasures:
                return _join(parts, scan.columns, after, through)

    def _survey(self, scan: Scan, after: int) -> tuple[list[_Part], int]:
        """Finds where the window ends and which files it needs, without holding long columns."""
        wide = _is_wide(scan)
        narrow = replace(scan, columns=duckfile.SIZES) if wide else scan
        rows, through = min(scan.rows, WINDOW_ROWS), scan.through
        parts: list[_Part] = []
        seqs = sizes = np.empty(0, np.int64)
        groups = deque(_groups(self._catalog.between(after, through, scan.filter.store)))
        while groups and (first_seq := groups[0][0].contents.first_seq) <= through:
            try:
                part = self._select(files := groups.popleft(), narrow, after, through, rows)
            except BusError as error:
                if len(files) > 1:  # The others may hold rows from before the one that failed.
                    groups.extendleft([file] for file in reversed(files))
                    continue
                if not isinstance(error, FileDamagedError) or first_seq <= after + 1:
                    raise
                return parts, first_seq - 1
            if len(part.rows):
                parts.append(part)
                seqs = np.concatenate([seqs, numbers(part.rows, "seq")])
                added = weights(part.rows, scan.columns) if wide else np.zeros(len(part.rows), int)
                sizes = np.concatenate([sizes, added])
                order = seqs.argsort(kind="stable")
                seqs, sizes = seqs[order], sizes[order]
                count = max(fitting(sizes, rows, WINDOW_BYTES), 1)
                if count < len(seqs) or count == rows:
                    through = int(seqs[count - 1])
                    seqs, sizes = seqs[:count], sizes[:count]
        return parts, through

    def _select(
        self, files: list[File], scan: Scan, after: int, through: int, limit: int | None = None
    ) -> _Part:
        """With a `limit`, it may end at that many rows, or once they overfill a window."""
        nothing = _Part([], _NO_ROWS, np.empty(0, np.int64))
        mask = scan.filter.topic_mask(self._topics)
        found: dict[File, Tally] = {}
        for file in files:
            held = self._catalog.tally(file)
            held = held.compress((held["last_seq"] > after) & (held["first_seq"] <= through))
            if mask[held["topic"]].any():
                found[file] = held
        if not found:
            return nothing
        held = np.concatenate(list(found.values()))
        wanted = held.compress(mask[held["topic"]])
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
        return self._query(list(found), scan.columns, condition, tables, limit) or nothing

    def _query(
        self,
        files: list[File],
        columns: tuple[str, ...],
        condition: str,
        tables: dict[str, pa.Table],
        limit: int | None,
    ) -> _Part | None:
        if columns == duckfile.SIZES and all(map(_is_slight, files)):
            part = self._query(files, ("seq", "size"), condition, tables, limit)
            return part and part.with_average_envelopes()
        query: dict[str, Any] = {"columns": columns, "condition": condition, "tables": tables}
        if len(files) == 1:
            most = WINDOW_BYTES if columns == duckfile.SIZES else None
            select = partial(duckfile.select, **query, limit=limit, most_envelopes=most)
            rows = self._catalog.read(files[0], select)
            return None if rows is None else _Part(files, rows, np.zeros(len(rows), np.int64))
        ends = {file: file.contents.last_seq for file in files}
        files, found = self._catalog.read_all(files, partial(duckfile.select_all, **query))
        if found is None:
            return None
        rows, owners = found
        recorded = numbers(rows, "seq") <= np.take([ends[file] for file in files], owners)
        return _Part(files, rows if recorded.all() else rows.filter(recorded), owners[recorded])


def _join(parts: list[_Part], columns: tuple[str, ...], after: int, through: int) -> Window:
    batches = [batch for part in parts for batch in part.rows.to_batches()]
    batch = batches[0] if len(batches) == 1 else pa.concat_batches([empty_batch(columns), *batches])
    stores = (np.array([f.store.id for f in part.files], np.int32)[part.owners] for part in parts)
    store_ids = np.concatenate([np.empty(0, np.int32), *stores])
    seqs = numbers(batch, "seq")
    if (seqs[1:] < seqs[:-1]).any():
        order = seqs.argsort(kind="stable")
        batch, store_ids = batch.take(order), store_ids[order]
    return Window(after, through, batch, store_ids).rest(after, through)
