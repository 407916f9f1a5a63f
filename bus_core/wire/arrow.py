"""Arrow streams: a client's batch in, a page out."""

import struct
from itertools import chain, repeat
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache, cached

from bus_core.errors import BusError, InvalidMessageError, InvalidRequestError
from bus_core.schema import DRAFTS, MESSAGES, Ints, Mask
from bus_core.times import EARLIEST_NS, LATEST_NS, OUT_OF_RANGE
from bus_core.wire.arrow_headers import check_headers, never_null
from bus_core.wire.compression import too_large

_VIEWS = {pa.string_view().id, pa.binary_view().id}
_TEXTS = _VIEWS | {pa.string().id, pa.binary().id, pa.large_string().id, pa.large_binary().id}
_TAGS = DRAFTS.field("tags").type
_FIELDS, _TAG_TEXT = list(DRAFTS), pa.field("tags", pa.string())


def encode(batch: pa.RecordBatch | pa.Table) -> bytes:
    """The parts are joined at the end, so that a large buffer is copied only once."""
    parts: list[bytes | pa.Buffer] = []
    sink = pa.PythonFile(SimpleNamespace(write=parts.append, closed=False), mode="w")
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write(batch)
    return b"".join(parts)


class _Layout(NamedTuple):
    """What follows from a valid schema."""

    never_null: list[bool]
    places: list[int]
    """Of each column of a draft, or -1."""
    shares: bool
    """Whether values can share their bytes, and so stand for more than the stream holds."""
    nbytes: int


@cached(LRUCache(256 << 10, lambda layout: layout.nbytes), key=bytes)
def _layout(message: bytes) -> _Layout:
    _check_schema(schema := pa.ipc.read_schema(pa.py_buffer(message)))
    plain = all(field.type == MESSAGES.field(field.name).type for field in schema)
    places = list(map(schema.get_field_index, DRAFTS.names))
    return _Layout(never_null(schema), places, not plain, len(message))


def decode_drafts(body: bytes, most: int) -> pa.RecordBatch:
    """The server's own columns are ignored, so what was read can be published again.

    `most` bounds the bytes that compression, dictionaries and views may stand for.
    """
    try:
        reader = pa.ipc.open_stream(body)
        layout = _layout(reader.schema.serialize().to_pybytes())
        check_headers(body, layout.never_null, most)
        table = reader.read_all()
        table.validate()
        given: list[list[pa.Array]] = [
            table.column(place).chunks if place >= 0 else [] for place in layout.places
        ]
        if layout.shares and sum(map(_spelt_out, chain(*given))) > most:
            raise too_large(most)
        arrays = list(map(_column, given, _FIELDS, repeat(len(table))))
    except BusError:
        raise
    except (pa.ArrowException, OSError, ValueError, IndexError, struct.error) as error:
        raise InvalidRequestError(f"The body is not an Arrow stream: {error}") from None
    if (topics := arrays[0]).null_count:
        _refuse(np.asarray(topics.is_null()), "topic", "it is null")
    if arrays[-1].null_count:
        arrays[-1] = arrays[-1].fill_null(b"")
    return pa.RecordBatch.from_arrays(arrays, schema=DRAFTS)


def _entry_types(kind: pa.DataType) -> list[pa.DataType]:
    """Polars has no maps, and writes them as lists of pairs."""
    if pa.types.is_map(kind) or pa.types.is_list(kind) or pa.types.is_large_list(kind):
        entry = kind.field(0).type
        if pa.types.is_struct(entry) and entry.num_fields == 2:
            return [field.type for field in entry]
    return []


def _is_flat(kind: pa.DataType) -> bool:
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(plain.id in _TEXTS or plain == pa.null() or pa.types.is_primitive(plain))


def _check_schema(schema: pa.Schema) -> None:
    names = schema.names
    if len(set(names)) < len(names) or set(names) - set(MESSAGES.names) or "topic" not in names:
        raise InvalidRequestError(
            f"The columns {names} are not right: `topic` is needed, and the others are "
            f"{', '.join(DRAFTS.names[1:])}, each once."
        )
    for field in schema:
        parts = _entry_types(field.type) if field.name == "tags" else []
        if not all(map(_is_flat, parts or [field.type])):
            raise _wrong_type(field.name, field.type)


def _wrong_type(name: str, kind: pa.DataType) -> InvalidMessageError:
    detail = f"The column `{name}` holds {kind}; it takes {MESSAGES.field(name).type}."
    return InvalidMessageError(detail, field=name)


def _refuse(wrong: Mask, field: str, cause: str) -> None:
    if wrong.any():
        raise InvalidMessageError.at(int(wrong.argmax()), field, cause)


def _lengths(array: pa.Array) -> Ints:
    if array.type.id in _VIEWS and len(array):
        views = np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array), 16 * array.offset)
        return views[::4].astype(np.int64)
    if array.type.id in _TEXTS and len(array):
        return np.abs(np.asarray(pc.binary_length(array).fill_null(0), np.int64))
    return np.full(len(array), 8)


def _spelt_out(array: pa.Array) -> int:
    """The bytes that an array's values take once no two of them share any."""
    if array.type.num_fields:
        return sum(_spelt_out(array.values.field(index)) for index in (0, 1))
    if pa.types.is_dictionary(array.type):
        lengths = _lengths(array.dictionary)
        return int(max(lengths[np.asarray(array.indices.drop_null())].sum(), lengths.sum() // 16))
    return int(_lengths(array).sum()) if array.type.id in _VIEWS else array.get_total_buffer_size()


def _column(chunks: list[pa.Array], field: pa.Field, count: int) -> pa.Array:
    parts, first = [], 0
    for chunk in chunks:
        rows = np.arange(first, first := first + len(chunk))
        if chunk.null_count == len(chunk):
            parts.append(pa.nulls(len(chunk), field.type))
        else:
            parts.append(_tags(chunk, rows) if chunk.type.num_fields else _cast(chunk, field, rows))
    if len(parts) > 1:
        return pa.concat_arrays(parts)
    return parts[0] if parts else pa.nulls(count, field.type)


def _cast(array: pa.Array, field: pa.Field, rows: Ints) -> pa.Array:
    """Makes only the casts that change no value. `rows` has the position of each value."""
    try:
        array.validate(full=True)
    except pa.ArrowInvalid as error:
        if "UTF8" not in str(error):
            raise
        _refuse_encoding(array, field.name, rows)
    if array.type == field.type and array.type.id in _TEXTS:
        return array
    if pa.types.is_dictionary(array.type):
        named = array.dictionary
        array = (named.cast(pa.large_binary()) if named.type.id in _VIEWS else named).take(
            array.indices
        )
    kind = array.type
    if array.null_count == len(array):
        return pa.nulls(len(array), field.type)
    if field.type == pa.int64() and (pa.types.is_timestamp(kind) or pa.types.is_integer(kind)):
        return _times(array, field.name, rows)
    is_name = field.type == pa.string() and pa.types.is_integer(kind)
    if not (is_name or (kind.id in _TEXTS and field.type.id in _TEXTS)):
        raise _wrong_type(field.name, kind)
    try:
        return array.cast(field.type)
    except pa.ArrowInvalid:
        _refuse_encoding(array, field.name, rows)
        raise


def _refuse_encoding(array: pa.Array, field: str, rows: Ints) -> None:
    if not pa.types.is_dictionary(array.type):
        for row, value in zip(rows, array.cast(pa.large_binary()).to_pylist(), strict=True):
            if value and value.decode(errors="ignore").encode() != value:
                raise InvalidMessageError.at(int(row), field, "it is not UTF-8")
    raise InvalidMessageError(f"The column `{field}` is not UTF-8.", field=field)


def _times(array: pa.Array, field: str, rows: Ints) -> pa.Array:
    unit = getattr(array.type, "unit", "ns")
    scale = 1000 ** ("ns", "us", "ms", "s").index(unit)
    counts = array.view(pa.int64()) if pa.types.is_timestamp(array.type) else array
    numbers = np.asarray(counts.fill_null(0) if counts.null_count else counts)
    if (wrong := (numbers < EARLIEST_NS // scale) | (numbers > LATEST_NS // scale)).any():
        raise InvalidMessageError.at(int(rows[wrong.argmax()]), field, f"it is {OUT_OF_RANGE}")
    counts = counts if counts.type == pa.int64() else counts.cast(pa.int64())
    return counts if scale == 1 else pc.multiply(counts, scale)


def _tags(lists: pa.Array, rows: Ints) -> pa.MapArray:
    """Arrow allows maps that DuckDB would refuse later, so they are built again from their rows."""
    offsets = lists.offsets.to_numpy()
    counts = offsets[1:] - offsets[:-1]
    fewest = counts.min()
    if offsets[0] < 0 or offsets[-1] > len(lists.values) or fewest < 0:
        raise ValueError("the offsets of `tags` are out of order")
    entries = lists.values[offsets[0] : offsets[-1]]
    owners = rows.repeat(counts)
    names, values = (_cast(part, _TAG_TEXT, owners) for part in entries.flatten())
    if lists.null_count and counts[unset := np.asarray(lists.is_null())].any():
        kept = (~unset).repeat(counts)
        names, values, owners = names.filter(kept), values.filter(kept), owners[kept]
        counts = np.where(unset, 0, counts)
    for part in (names, values):
        if part.null_count:
            position = int(owners[np.asarray(part.is_null()).argmax()])
            raise InvalidMessageError.at(position, "tags", "a tag's name or value is null")
    if counts.max() > 1:
        pairs = np.sort(owners << 32 | names.dictionary_encode().indices.to_numpy())
        if len(twice := pairs[1:][pairs[1:] == pairs[:-1]]):
            raise InvalidMessageError.at(int(twice[0] >> 32), "tags", "a tag is given twice")
    if lists.type == _TAGS and len(names) == len(lists.values) and fewest:
        return lists
    ends = pa.array(np.concatenate([[0], counts.cumsum()]), pa.int32())
    untagged = None if counts.all() else pa.array(counts == 0)
    return pa.MapArray.from_arrays(ends, names, values, _TAGS, mask=untagged)
