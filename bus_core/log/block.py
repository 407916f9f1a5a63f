"""A block is one commit: messages with consecutive `seq`. No I/O.

The journal keeps what the clients sent, and a header from which `number` derives the rest. A commit
and a recovery both go through `number`, so they cannot disagree.
"""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from bus_core.log.tally import runs
from bus_core.schema import COLUMNS, DRAFTS, MESSAGES, Ints, as_column, distinct, lengths

_DRAFT_COLUMNS = DRAFTS.names
_OBJECT_BYTES = 6000  # what a block's Python and Arrow objects take, however few its rows


class Header(msgspec.Struct, array_like=True):
    first_seq: int
    receive_ns: int
    day: date
    day_end_ns: int
    topics: bytes
    """For each distinct topic, in order of appearance: its id, store and previous topic_seq."""

    @staticmethod
    def pack_topics(ids: Ints, stores: Ints, previous: Ints) -> bytes:
        return np.array([ids, stores, previous], "<i8").tobytes()


@dataclass(slots=True)
class Block:
    first_seq: int
    day: date
    batch: pa.RecordBatch
    topic_ids: Ints
    store_ids: Ints
    nbytes: int

    @property
    def last_seq(self) -> int:
        return self.first_seq + len(self.topic_ids) - 1

    @property
    def row_bytes(self) -> float:
        return (self.nbytes - _OBJECT_BYTES) / len(self.topic_ids)


class Added(NamedTuple):
    """What a block brings to each of its topics."""

    topics: Ints
    stores: Ints
    counts: Ints
    sizes: Ints
    last_seqs: Ints
    last_topic_seqs: Ints


class Commit(NamedTuple):
    header: Header
    drafts: pa.RecordBatch
    block: Block
    added: Added


def number(header: Header, drafts: pa.RecordBatch, codes: Ints) -> Commit:
    """`codes` gives each draft's index among the header's topics."""
    count, first_seq = len(drafts), header.first_seq
    ids, stores, previous = np.frombuffer(header.topics, "<i8").reshape(3, -1)
    columns = dict(zip(_DRAFT_COLUMNS, drafts.columns, strict=True))
    seqs, sizes = np.arange(first_seq, first_seq + count), lengths(columns["payload"])
    if len(ids) == 1:
        topic_seqs = seqs + (previous + (1 - first_seq))
        counts, totals, last_seqs = np.array([[count], [sizes.sum()], [first_seq + count - 1]])
    else:
        order, starts = runs(codes)
        counts, topic_seqs = np.bincount(codes), np.empty(count, np.int64)
        topic_seqs[order] = seqs + (previous - starts + (1 - first_seq)).repeat(counts)
        totals = np.add.reduceat(sizes[order], starts, dtype=np.int64)
        last_seqs = seqs[order[starts + counts - 1]]
    columns["seq"], columns["topic_seq"] = as_column(seqs), as_column(topic_seqs)
    columns["receive_ns"] = as_column(np.full(count, header.receive_ns))
    columns["size"] = as_column(sizes)
    batch = pa.RecordBatch.from_arrays([columns[name] for name in COLUMNS], schema=MESSAGES)
    nbytes = batch.get_total_buffer_size() + 8 * count + _OBJECT_BYTES
    topic_ids, store_ids = ids.astype(np.int32).take(codes), stores.astype(np.int32).take(codes)
    block = Block(first_seq, header.day, batch, topic_ids, store_ids, nbytes)
    added = Added(ids, stores, counts, totals, last_seqs, previous + counts)
    return Commit(header, drafts, block, added)


def merge(blocks: list[Block]) -> Block:
    """Joins neighbours of one day."""
    return Block(
        blocks[0].first_seq,
        blocks[0].day,
        pa.concat_batches([block.batch for block in blocks]),
        np.concatenate([block.topic_ids for block in blocks]),
        np.concatenate([block.store_ids for block in blocks]),
        sum(block.nbytes - _OBJECT_BYTES for block in blocks) + _OBJECT_BYTES,
    )


def _checksum(head: bytes, body: bytes | pa.Buffer) -> bytes:
    return xxh3_64_digest(body, xxh3_64_intdigest(head))


def encode(commit: Commit) -> tuple[bytes, bytes, pa.Buffer]:
    """The checksum, header and body of a row of the journal."""
    head, body = msgspec.msgpack.encode(commit.header), commit.drafts.serialize()
    return _checksum(head, body), head, body


def decode(checksum: bytes, head: bytes, body: bytes) -> Commit:
    if _checksum(head, body) != checksum:
        raise ValueError("its checksum is wrong")
    header = msgspec.msgpack.decode(head, type=Header)
    drafts = pa.ipc.read_record_batch(pa.py_buffer(body), DRAFTS)
    return number(header, drafts, distinct(drafts.column("topic"))[1])
