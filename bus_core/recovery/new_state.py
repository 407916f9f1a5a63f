"""Fills an empty state with the catalog and the counters of the files that were found."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bus_core import codec, disk
from bus_core.log.catalog import Catalog
from bus_core.log.inspection import SQL
from bus_core.log.state import REPORT_FILES
from bus_core.log.stores import SYSTEM_STORES
from bus_core.log.tally import TALLY
from bus_core.patterns import USER_TOPICS
from bus_core.recovery.records import LOG, begin_epoch
from bus_core.recovery.salvage import Salvage
from bus_core.recovery.survey import Survey, outline
from bus_core.reports.provenance import Made
from bus_core.reports.records import load_reports, report_at, saving_report
from bus_core.settings import Limits


class Numbering(NamedTuple):
    head: int
    last_absent: int
    """The highest seq that no file holds, or 0."""
    uncounted: int
    """How many seqs neither a file nor the old counters account for."""


@dataclass(slots=True)
class _Topic:
    store: int = 0
    count: int = 0
    bytes: int = 0
    last_topic_seq: int = 0
    last_seq: int = 0
    last_receive_ns: int = 0
    lost_seq: int = 0
    lost_ns: int = 0


def _copy_tables(state: sqlite3.Connection, old: Salvage) -> None:
    for table, (columns, rows) in old.tables.items():
        names, marks = ", ".join(f'"{name}"' for name in columns), ", ".join("?" * len(columns))
        state.execute(f'DELETE FROM "{table}"')
        state.executemany(f'INSERT INTO "{table}" ({names}) VALUES ({marks})', rows)


def _add_stores(state: sqlite3.Connection, names: Iterable[str]) -> dict[str, tuple[int, int]]:
    """Each store's id and floor."""
    stores = {row[1]: (row[0], row[4]) for row in state.execute(LOG["stores"])}
    limits = {name: own for _, name, own in SYSTEM_STORES}
    for name in names:
        if name not in stores:
            stores[name] = (len(stores), 0)
            row = (stores[name][0], name, None, codec.to_json(limits.get(name, Limits())))
            state.execute(LOG["add_store"], row)
    return stores


def _add_file(state: sqlite3.Connection, file: Survey, store: int, ids: dict[str, int]) -> None:
    place = (store, file.label.day, int(file.path.stem.partition(".")[2]))
    state.execute(SQL["keep_file_number"], place)
    [(file_id,)] = state.execute(LOG["add_file"], place)
    records = sorted(
        (ids[t.name], t.messages, t.bytes, t.first_seq, t.last_seq) for t in file.topics
    )
    Catalog.saving(file_id, file.contents, np.array(records, TALLY))(state)


def _adopted(path: Path) -> Made:
    """It may have read any topic, so it is hidden from tokens that are limited to some."""
    return Made(
        inputs="",
        code=None,
        partial=False,
        rows=pq.read_metadata(path).num_rows,
        made_ns=path.stat().st_mtime_ns,
        topics=USER_TOPICS,
        sha256=disk.checksum(path),
        reach={},
    )


def _add_reports(state: sqlite3.Connection, root: Path, files: list[Survey], topics: int) -> None:
    """One that the old state did not list is made again, unless its day's files are gone."""
    listed, days = load_reports(state.execute), {file.label.day for file in files}
    for path in root.glob(REPORT_FILES):
        if (key := report_at(root, path)) and key not in listed:
            with suppress(pa.ArrowException, OSError):
                saving_report(*key, _adopted(path))(state)
                if path.stem not in days:
                    state.execute(LOG["save_thinned"], (path.stem, b"\xff" * (topics // 8 + 1)))


def fill(
    state: sqlite3.Connection, root: Path, old: Salvage, files: list[Survey], numbering: Numbering
) -> None:
    """`files` are in seq order."""
    _copy_tables(state, old)
    stores = _add_stores(state, [*(file.label.store for file in files), "default"])
    topics = {
        name: _Topic(store, 0, 0, last_topic_seq, last_seq, last_ns)
        for name, store, _, _, last_topic_seq, last_seq, last_ns, *_ in state.execute(LOG["topics"])
    }
    saved = len(topics)
    for name, last_topic_seq in old.topic_seqs.items():
        topics.setdefault(name, _Topic(stores["default"][0], last_topic_seq=last_topic_seq))
    for file in files:
        for found in file.topics:
            topic = topics.setdefault(found.name, _Topic())
            topic.last_topic_seq = max(topic.last_topic_seq, found.last_topic_seq)
            if found.last_seq > topic.last_seq:
                topic.store = stores[file.label.store][0]
                topic.last_seq, topic.last_receive_ns = found.last_seq, found.last_ns
    ids = {name: topic_id for topic_id, name in enumerate(topics)}
    totals: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])
    for file in files:
        store, floor = stores[file.label.store]
        _add_file(state, file, store, ids)
        for found in outline(file.path, floor) if floor > file.contents.first_seq else file.topics:
            topics[found.name].count += found.messages
            topics[found.name].bytes += found.bytes
            totals[store][0] += found.messages
            totals[store][1] += found.bytes
    for topic in topics.values():
        room = max(numbering.last_absent - topic.last_seq, 0)
        topic.last_topic_seq += min(room, numbering.uncounted)
        topic.lost_seq = numbering.last_absent if topic.count < topic.last_topic_seq else 0
    counters = [(ids[name], *astuple(topic)) for name, topic in topics.items()]
    store_rows = [(store, floor, *totals[store]) for store, floor in stores.values()]
    state.execute(LOG["add_topics"], (saved, codec.to_json(list(topics)[saved:]).decode()))
    state.execute(LOG["save_topics"], (codec.to_json(counters).decode(),))
    state.execute(LOG["save_stores"], (codec.to_json(store_rows).decode(),))
    latest_ns = max((topic.last_receive_ns for topic in topics.values()), default=0)
    state.execute(LOG["save_bus"], (numbering.head, latest_ns, None, None))
    if numbering.last_absent:
        state.execute(SQL["add_missed"], (numbering.last_absent,))
    _add_reports(state, root, files, len(topics))
    state.execute(SQL["forget_epochs"])
    begin_epoch(state, numbering.head)
