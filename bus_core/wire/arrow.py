"""Arrow streams: a client's batch in, a page out."""

import numpy as np
import pyarrow as pa

from bus_core.errors import InvalidMessageError, InvalidRequestError
from bus_core.schema import DRAFTS, MESSAGES, Mask
from bus_core.wire.rules import check_count


def encode(batch: pa.RecordBatch | pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write(batch)
    body: bytes = sink.getvalue().to_pybytes()
    return body


def decode_drafts(body: bytes) -> pa.RecordBatch:
    """The server's own columns are ignored, so what was read can be published again."""
    try:
        table = pa.ipc.open_stream(body).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InvalidRequestError(f"The body is not an Arrow stream: {error}") from None
    check_count(len(table))
    names = table.column_names
    if len(set(names)) < len(names) or set(names) - set(MESSAGES.names) or "topic" not in names:
        raise InvalidRequestError(
            f"The columns {names} are not right: `topic` is needed, and the others are "
            f"{', '.join(DRAFTS.names[1:])}, each once."
        )
    drafts = pa.RecordBatch.from_arrays([_column(table, field) for field in DRAFTS], schema=DRAFTS)
    if drafts["topic"].null_count:
        _refuse(np.asarray(drafts["topic"].is_null()), "topic", "it is null")
    _check_tags(drafts["tags"])
    return drafts


def _column(table: pa.Table, field: pa.Field) -> pa.Array:
    if field.name not in table.column_names:
        column = pa.nulls(len(table), field.type)
    else:
        chunks = table[field.name]
        try:
            if pa.types.is_timestamp(chunks.type):
                chunks = chunks.cast(pa.timestamp("ns", chunks.type.tz))
            if chunks.type != field.type:
                chunks = chunks.cast(field.type)
            column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        except pa.ArrowException as error:
            detail = f"The column `{field.name}` is not {field.type}: {error}"
            raise InvalidMessageError(detail, field=field.name) from None
    return column.fill_null(b"") if field.name == "payload" and column.null_count else column


def _refuse(wrong: Mask, field: str, cause: str) -> None:
    if wrong.any():
        raise InvalidMessageError.at(int(wrong.argmax()), field, cause)


def _check_tags(tags: pa.MapArray) -> None:
    """Arrow allows maps that are not string to string, and that DuckDB would refuse later."""
    offsets = tags.offsets.to_numpy()
    counts = offsets[1:] - offsets[:-1]
    if (
        offsets[0]
        or offsets[-1] != len(tags.keys)
        or (tags.null_count and counts[tags.is_null()].any())
    ):
        raise InvalidMessageError(
            "The column `tags` has entries that belong to no row.", field="tags"
        )
    if tags.items.null_count or counts.max(initial=0) > 1:
        rows, wrong = np.arange(len(tags)).repeat(counts), np.zeros(len(tags), np.bool_)
        wrong[rows[np.asarray(tags.items.is_null())]] = True
        _refuse(wrong, "tags", "a tag's value is null")
        pairs = np.sort(rows << 32 | tags.keys.dictionary_encode().indices.to_numpy())
        wrong[pairs[1:][pairs[1:] == pairs[:-1]] >> 32] = True
        _refuse(wrong, "tags", "a tag is given twice")
