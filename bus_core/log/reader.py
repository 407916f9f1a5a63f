"""The one way to messages: through files and then the tail, in windows of `seq`.

Rows come in seq order, each once. Expired rows never come.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bus_core.errors import FileDamagedError
from bus_core.log.catalog import Catalog
from bus_core.log.filter import Filter
from bus_core.log.history import History
from bus_core.log.journal import Journal
from bus_core.log.tally import locate
from bus_core.log.windows import Scan, Window, empty_batch, fitting
from bus_core.patterns import ALL_TOPICS
from bus_core.schema import Ints, distinct, numbers

EVERYTHING = Filter(ALL_TOPICS)
_MOST_ENVELOPE_BYTES = 64 << 20
"""Past this much besides payloads, such as tags, a page takes no further window."""


class Reader:
    def __init__(self, journal: Journal, catalog: Catalog) -> None:
        self._journal = journal
        self._tail = journal.tail
        self._topics = journal.topics
        self.history = History(catalog, journal.topics)

    def topic_ids(self, batch: pa.RecordBatch) -> Ints:
        names, codes = distinct(batch.column("topic"))
        return self._topics.ids_of(names)[codes]

    def scan(self, scan: Scan, after: int) -> Iterator[Window]:
        """The windows that hold matching rows. Each is true at the moment it is yielded."""
        last_seqs = self._topics.counters["last_seq"][scan.filter.topic_mask(self._topics)]
        through = min(scan.through, int(last_seqs.max(initial=0)))
        while after < through:
            if scan.seqs is not None:
                index = scan.seqs.searchsorted(after, "right")
                if index == len(scan.seqs) or scan.seqs[index] > through:
                    return
                after = int(scan.seqs[index]) - 1
            if store := scan.filter.store:
                after = max(after, self._journal.stores.floor(store) - 1)
            if after + 1 >= self._tail.first_seq:
                window = self._from_tail(scan, after, through)
            else:
                in_files = replace(scan, through=min(through, self._tail.first_seq - 1))
                window = self.history.window(in_files, after)
            if window and len((window := self._unexpired(window)).batch):
                yield window
            after = window.through if window else through

    def _unexpired(self, window: Window) -> Window:
        floors = self._journal.stores.counters["floor_seq"]
        if floors.max(initial=0) <= window.after + 1:
            return window
        return window.only(numbers(window.batch, "seq") >= floors.take(window.store_ids))

    def _from_tail(self, scan: Scan, after: int, through: int) -> Window | None:
        """The matching rows of the first block that has any."""
        wanted = scan.filter.topic_mask(self._topics)
        blocks = self._tail.blocks
        for index in range(self._tail.index(after + 1), len(blocks)):
            block = blocks[index]
            first, last = max(after + 1, block.first_seq), min(through, block.last_seq)
            if first > last:
                break
            rows = slice(first - block.first_seq, last - block.first_seq + 1)
            if not (mask := wanted[block.topic_ids[rows]]).any():
                continue
            store_ids = block.store_ids[rows]
            if scan.filter.store:
                mask &= store_ids == scan.filter.store.id
            if scan.seqs is not None:
                mask &= locate(scan.seqs, np.arange(first, last + 1))[1]
            batch = block.batch if len(mask) == len(block.topic_ids) else block.batch[rows]
            if (mask := scan.filter.narrow(batch, mask)).any():
                if len(scan.columns) < batch.num_columns:
                    batch = batch.select(scan.columns)
                return Window(first - 1, last, batch, store_ids).only(mask)
        return None

    def take(self, scan: Scan, after: int, max_bytes: int) -> tuple[pa.RecordBatch, int]:
        """Up to `scan.rows` rows within `max_bytes`, but one at least, and the seq they reach.

        Rows before a damaged file are given first; the next call fails.
        """
        batches: list[pa.RecordBatch] = []
        rows, through, envelopes = scan.rows, scan.through, 0
        try:
            for window in self.scan(scan, after):
                sizes = numbers(window.batch, "size")
                count = max(fitting(sizes, rows, max_bytes), not batches)
                batches.append(window.batch if count == len(sizes) else window.batch[:count])
                payloads = int(sizes[:count].sum())
                rows, max_bytes = rows - count, max_bytes - payloads
                if count < len(sizes):
                    through = window.batch["seq"][count].as_py() - 1
                    break
                after = window.through
                envelopes += window.batch.get_total_buffer_size() - payloads
                if not rows or envelopes > _MOST_ENVELOPE_BYTES:
                    through = after
                    break
        except FileDamagedError:
            if not batches:
                raise
            through = after
        if len(batches) > 1:
            return pa.concat_batches(batches), through
        return batches[0] if batches else empty_batch(scan.columns), through

    def count(self, wanted: Filter, after: int, through: int) -> int:
        scan = Scan(wanted, through, columns=("seq", "size"))
        return sum(len(window.batch) for window in self.scan(scan, after))
