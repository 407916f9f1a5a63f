"""The columns of a message, the same in memory, on the wire and in files."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]

MESSAGES = pa.schema(
    {
        "seq": pa.int64(),
        "topic": pa.string(),
        "topic_seq": pa.int64(),
        "key": pa.string(),
        "id": pa.string(),
        "tags": pa.map_(pa.string(), pa.string()),
        "event_ns": pa.int64(),
        "transmit_ns": pa.int64(),
        "receive_ns": pa.int64(),
        "size": pa.int32(),
        "content_type": pa.string(),
        "payload": pa.binary(),
    }
)
COLUMNS: tuple[str, ...] = tuple(MESSAGES.names)
ENVELOPE = tuple(name for name in COLUMNS if name != "payload")
SERVER_COLUMNS = ("seq", "topic_seq", "receive_ns", "size")
DRAFTS = pa.schema([field for field in MESSAGES if field.name not in SERVER_COLUMNS])
"""A draft is a message that the server has not numbered yet."""
_INT32, _INT64 = pa.int32(), pa.int64()


def numbers(batch: pa.RecordBatch | pa.Table, column: str) -> Ints:
    """A column that has no nulls, as a NumPy array."""
    array: Ints = batch.column(column).to_numpy()
    return array


def as_column(array: Ints) -> pa.Array:
    """Of 32 or 64 bits, with no copy. `pa.array` takes several times as long over a short one."""
    kind = _INT64 if array.itemsize == 8 else _INT32
    return pa.Array.from_buffers(kind, len(array), [None, pa.py_buffer(array)])


def lengths(column: pa.Array) -> Ints:
    """In bytes or entries, of a column of strings, bytes or maps that has a row."""
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset)
    return offsets[1:] - offsets[:-1]


def envelope_bytes(rows: pa.Table) -> int:
    return int(rows.select(ENVELOPE).nbytes)


def is_uniform(column: pa.Array) -> bool:
    """Whether there are several rows, all with one value. It is far quicker than hashing them."""
    return len(column) > 1 and not column.null_count and column[1:].equals(column[:-1])


def distinct(column: pa.Array) -> tuple[list[str], Ints]:
    """The values of a column in order of first appearance, and each row's index among them."""
    if len(column) == 1 or is_uniform(column):
        return [column[0].as_py()], np.zeros(len(column), np.int32)
    encoded = column.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
