"""The log at one moment, as files and rows of the journal that hold each message once."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from bus_core.errors import FileDamagedError
from bus_core.log.catalog import File
from bus_core.log.filter import Filter
from bus_core.log.log import Log
from bus_core.patterns import USER_TOPICS, Patterns
from bus_core.query.protocol import SYSTEM_TABLE, USERS_TABLE, Damage, FilePart, Source, schema_of
from bus_core.schema import Ints, Mask

TABLES = {USERS_TABLE: USER_TOPICS, SYSTEM_TABLE: Patterns.parse(["!*"])}


def files_of(log: Log, table: str, visible: Patterns | None) -> list[File]:
    files = log.catalog.between(0, log.journal.tail.head)
    files = [file for file in files if file.store.system == (table == SYSTEM_TABLE)]
    if visible is None:
        return files
    wanted = log.journal.topics.matching(visible)
    return [file for file in files if wanted[log.catalog.tally(file)["topic"]].any()]


class Snapshot:
    """Its files are pinned until `pins` closes. After the last pin, making it does not wait."""

    def __init__(
        self, log: Log, tables: list[str], visible: Patterns | None, pins: ExitStack
    ) -> None:
        self._log = log
        self._limited = visible is not None
        pinned: set[File] = set()
        while True:
            files = {name: files_of(log, name, visible) for name in tables}
            if not (new := [f for each in files.values() for f in each if f not in pinned]):
                break
            pins.enter_context(log.catalog.pins.reading(new))
            pinned.update(new)
        journal = log.journal
        self.files = {file.path: file for each in files.values() for file in each}
        self._wanted = [
            Filter(TABLES[name], visible=visible).topic_mask(journal.topics) for name in tables
        ]
        self.sources = list(map(self._source, tables, files.values(), self._wanted))
        self._blocks = journal.tail.after(log.archiver.archived_seq) if tables else []
        self._store_names = [store.name for store in journal.stores.all]
        self._starts = journal.stores.counters["floor_seq"].copy()
        """By store id, the first seq that is neither expired nor in a file."""
        for store, held in log.catalog.by_store.items():
            if held:
                self._starts[store.id] = max(self._starts[store.id], held[-1].contents.last_seq + 1)
        self.journal_bytes = sum(block.nbytes for block in self._blocks)
        self.nbytes = self.journal_bytes + sum(f.contents.nbytes for f in self.files.values())
        self._erasures = log.catalog.erasures
        self._journal_topics = np.zeros(len(journal.topics.names), np.bool_)
        self._lost = self._losses()

    def _source(self, name: str, files: list[File], wanted: Mask) -> Source:
        log, source = self._log, Source(name)
        names, in_mixed = log.journal.topics.names, np.zeros_like(wanted)
        for file in files:
            held, floor, mixed = file.contents, log.journal.stores.floor(file.store), False
            try:
                log.catalog.check(file)
            except FileDamagedError as error:
                ids = log.catalog.tally(file)["topic"]
                topics = [names[topic_id] for topic_id in ids[wanted[ids]].tolist()]
                source.damaged.append(Damage(file.store.name, topics, error.detail))
                continue
            if self._limited:
                ids = log.catalog.tally(file)["topic"]
                mixed = not wanted[ids].all()
                in_mixed[ids] |= mixed
            cut = floor > held.first_seq or file in log.archiver.writer.unsure
            source.files.append(
                FilePart(
                    file.path,
                    file.store.name,
                    held.count,
                    held.payload_bytes,
                    held.envelope_bytes,
                    (floor, held.last_seq) if cut else None,
                    mixed,
                )
            )
        source.topics = [names[topic_id] for topic_id in (in_mixed & wanted).nonzero()[0].tolist()]
        return source

    def journals(self, columns: list[str]) -> list[Iterator[pa.RecordBatch]]:
        """For each source, its rows that no file has. A real thread may take them."""
        return [self._journal(wanted, columns) for wanted in self._wanted]

    def _journal(self, wanted: Mask, columns: list[str]) -> Iterator[pa.RecordBatch]:
        schema, stores = schema_of(columns), pa.array(self._store_names, pa.string())
        for block in self._blocks:
            seqs = np.arange(block.first_seq, block.last_seq + 1)
            if (mask := wanted[block.topic_ids] & (seqs >= self._starts[block.store_ids])).any():
                self._journal_topics[block.topic_ids[mask]] = True
                arrays = [
                    stores.take(block.store_ids) if name == "store" else block.batch[name]
                    for name in columns
                ]
                batch = pa.RecordBatch.from_arrays(arrays, schema=schema)
                yield batch if mask.all() else batch.filter(mask)

    def _losses(self) -> Ints:
        counters = self._log.journal.topics.counters[: len(self._journal_topics)]
        lost: Ints = counters["last_topic_seq"] - counters["count"]
        return lost

    @property
    def erased_since(self) -> bool:
        """Pins keep an erasure from the files, but not from the rows taken from the journal."""
        return self._erasures != self._log.catalog.erasures and bool(
            (self._losses() != self._lost)[self._journal_topics].any()
        )
