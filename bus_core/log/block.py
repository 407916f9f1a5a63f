"""A block is one commit: messages with consecutive `seq`. No I/O.

The journal keeps what the clients sent, and a header from which `number` derives the rest. A commit
and a recovery both go through `number`, so they cannot disagree.
"""

import zlib
from dataclasses import dataclass
from datetime import date

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bus_core.log.tally import runs
from bus_core.schema import DRAFTS, MESSAGES, Ints

_LZ4 = pa.Codec("lz4_raw")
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


def number(header: Header, drafts: pa.RecordBatch, codes: Ints) -> Block:
    """`codes` gives each draft's index among the header's topics."""
    count = len(drafts)
    ids, stores, previous = np.frombuffer(header.topics, "<i8").reshape(3, -1)
    positions = np.arange(count)
    if len(ids) == 1:
        ranks = positions
    else:
        order, starts = runs(codes)
        ranks = np.empty(count, np.int64)
        ranks[order] = positions - starts[codes[order]]
    columns = dict(zip(DRAFTS.names, drafts.columns, strict=True))
    columns["seq"] = pa.array(positions + header.first_seq)
    columns["topic_seq"] = pa.array(previous[codes] + ranks + 1)
    columns["receive_ns"] = pa.array(np.full(count, header.receive_ns))
    columns["size"] = pc.binary_length(columns["payload"])
    batch = pa.RecordBatch.from_arrays([columns[name] for name in MESSAGES.names], schema=MESSAGES)
    nbytes = batch.get_total_buffer_size() + 8 * count + _OBJECT_BYTES
    topic_ids, store_ids = ids.astype(np.int32)[codes], stores.astype(np.int32)[codes]
    return Block(header.first_seq, header.day, batch, topic_ids, store_ids, nbytes)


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


def encode(header: Header, drafts: pa.RecordBatch) -> tuple[int, bytes, pa.Buffer]:
    """The checksum, header and body of a row of the journal."""
    raw = drafts.serialize()
    head, body = msgspec.msgpack.encode((header, raw.size)), _LZ4.compress(raw)
    return zlib.crc32(body, zlib.crc32(head)), head, body


def decode(crc32: int, head: bytes, body: bytes) -> tuple[Header, pa.RecordBatch]:
    if zlib.crc32(body, zlib.crc32(head)) != crc32:
        raise ValueError("its checksum is wrong")
    header, size = msgspec.msgpack.decode(head, type=tuple[Header, int])
    return header, pa.ipc.read_record_batch(_LZ4.decompress(body, size), DRAFTS)
