"""Between Python objects and Arrow, a column at a time."""

from collections.abc import Iterable, Sequence
from itertools import islice, repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from bus_core.errors import InvalidMessageError
from bus_core.message import Draft, Envelope
from bus_core.schema import DRAFTS, is_uniform
from bus_core.times import LATEST_NS, LEAST_PLAIN_NS, Time, parse_time

_TAGS = DRAFTS.field("tags").type
_NUMPY_PAYS_FROM, _REPEATING_PAYS_FROM = 16, 200


def binary(payloads: Sequence[bytes | msgspec.Raw]) -> pa.Array:
    offsets = np.zeros(len(payloads) + 1, np.int32)
    np.fromiter(map(len, payloads), np.int32, len(payloads)).cumsum(out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(payloads))]
    return pa.Array.from_buffers(pa.binary(), len(payloads), buffers)


def repeated(value: object, kind: pa.DataType, count: int) -> pa.Array:
    """`pa.repeat` takes thirty times as long over tags."""
    return pa.array([value], kind).take(np.zeros(count, np.int8))


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Most columns of a batch are unset, or the same throughout."""
    if values and values[0] == values[-1] and values.count(values[0]) == len(values):
        if values[0] is None:
            return pa.nulls(len(values), kind)
        if len(values) >= _REPEATING_PAYS_FROM:
            return repeated(values[0], kind, len(values))
    return pa.array(values, kind)


def _times(values: list[int | str | None], field: str) -> pa.Array:
    for position, value in enumerate(values if values.count(None) < len(values) else ()):
        if not (value is None or (type(value) is int and LEAST_PLAIN_NS <= value <= LATEST_NS)):
            try:
                values[position] = int(value) if isinstance(value, Time) else parse_time(value)
            except ValueError as error:
                raise InvalidMessageError.at(position, field, str(error)) from None
    return _array(values, pa.int64())


def to_arrow(
    envelopes: Sequence[Envelope], content_types: list[str | None], payloads: pa.Array
) -> pa.RecordBatch:
    columns = [
        _array([each.topic for each in envelopes], pa.string()),
        _array([each.key for each in envelopes], pa.string()),
        _array([each.id for each in envelopes], pa.string()),
        _array([each.tags or None for each in envelopes], _TAGS),
        _times([each.event_time for each in envelopes], "event_time"),
        _times([each.transmit_time for each in envelopes], "transmit_time"),
        _array(content_types, pa.string()),
        payloads,
    ]
    return pa.RecordBatch.from_arrays(columns, schema=DRAFTS)


def drafts_to_arrow(drafts: Sequence[Draft]) -> pa.RecordBatch:
    payloads = pa.array([draft.payload for draft in drafts], pa.binary())
    return to_arrow(drafts, [draft.content_type for draft in drafts], payloads)


def values(column: pa.Array) -> Iterable[Any]:
    """A column as Python objects. Tags are a dict in every row."""
    if pa.types.is_map(column.type):
        return _dicts(column)
    if column.null_count == len(column) or is_uniform(column):
        return repeat(column[0].as_py() if len(column) else None, len(column))
    listed: list[Any]
    if len(column) < _NUMPY_PAYS_FROM or (column.null_count and pa.types.is_integer(column.type)):
        listed = column.to_pylist()
    else:
        listed = column.to_numpy(zero_copy_only=False).tolist()
    return listed


def _dicts(column: pa.MapArray) -> Iterable[dict[str, str]]:
    if len(column) == 1 or is_uniform(column):
        return map(dict.copy, repeat(dict(column[0].as_py() or ()), len(column)))
    offsets = column.offsets.to_numpy()
    entries = slice(offsets[0], offsets[-1])
    pairs = zip(values(column.keys[entries]), values(column.items[entries]), strict=True)
    counts = offsets[1:] - offsets[:-1]
    if (counts == 1).all():
        return [{name: value} for name, value in pairs]
    return [dict(islice(pairs, count)) if count else {} for count in counts.tolist()]
