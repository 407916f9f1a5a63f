"""Parquet rows as JSON objects."""

from collections.abc import Iterator
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bus_core.errors import InvalidRequestError
from bus_core.transfer.records import BLOCK, Records, gather

_MOST_ROWS = 1024
_encode = msgspec.json.Encoder(decimal_format="number").encode


def _writable(column: pa.Array) -> pa.Array:
    """Times become text before Python sees them, because its own would lose nanoseconds."""
    kind, types = column.type, pa.types
    if types.is_timestamp(kind):
        in_utc = column.cast(pa.timestamp(kind.unit, kind.tz and "UTC"))
        return pc.replace_substring(in_utc.cast(pa.string()), " ", "T")
    if types.is_time(kind):
        return column.cast(pa.string())
    if types.is_float32(kind):  # So that 0.1 does not become 0.10000000149011612.
        return column.cast(pa.string()).cast(pa.float64())
    if types.is_struct(kind):
        members = list(map(_writable, column.flatten()))
        return pa.StructArray.from_arrays(members, kind.names, mask=column.is_null())
    if types.is_map(kind):
        keys, items = _writable(column.keys), _writable(column.items)
        return pa.MapArray.from_arrays(column.offsets, keys, items, mask=column.is_null())
    if types.is_list(kind) or types.is_large_list(kind):
        values = _writable(column.values)
        return type(column).from_arrays(column.offsets, values, mask=column.is_null())
    return column


def _rows_at_once(file: pq.FileMetaData) -> int:
    groups = map(file.row_group, range(file.num_row_groups))
    widest = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
    return min(BLOCK // max(widest, 1) + 1, _MOST_ROWS)


def _rows(file: IO[bytes]) -> Iterator[tuple[int, bytes, None]]:
    row = 0
    try:
        table = pq.ParquetFile(file, buffer_size=BLOCK, pre_buffer=False)
        for batch in table.iter_batches(_rows_at_once(table.metadata), use_threads=False):
            batch = pa.record_batch(list(map(_writable, batch.columns)), names=batch.schema.names)
            for record in batch.to_pylist(maps_as_pydicts="strict"):
                yield row + 1, _encode(record), None
                row += 1
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError) as error:
        raise InvalidRequestError(f"Row {row + 1} cannot be read as Parquet: {error}") from None


def parquet_records(file: IO[bytes]) -> Iterator[Records]:
    return gather(_rows(file))
