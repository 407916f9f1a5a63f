"""A result as Arrow, JSON or CSV, cut at its limits. DuckDB writes the values, a column at once."""

import re
from bisect import bisect_right
from collections.abc import Iterable

import duckdb
import msgspec
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType
from msgspec import Raw

from bus_core import wire
from bus_core.query import scans
from bus_core.query.bodies import CSV
from bus_core.query.protocol import Job, Outcome
from bus_core.statements import literal, statements

SQL = statements("query_text")
_BATCH_ROWS = 512
_SHARE_OF_MEMORY = 8
"""A result is held several times over on its way out."""
_SAFE_INTEGER = 2**53
_NARROW = {"tinyint", "smallint", "integer", "utinyint", "usmallint", "uinteger", "boolean"}
_WIDE = {"bigint", "ubigint", "hugeint", "uhugeint", "bignum", "decimal"}
_FLOATS = {"float", "double"}
_TEXTS = {
    "TIMESTAMP WITH TIME ZONE": "instant",
    "TIMESTAMP": "local_time",
    "TIMESTAMP_NS": "local_time",
    "BLOB": "bytes",
}
_NOT_IN_ARROW = re.compile(
    r"""("[^"]*"|'[^']*')|\b(?:UHUGEINT|BIGNUM|BIT|TIME WITH TIME ZONE|VARIANT)(?=[,)[]|$)"""
)
"""In a type's name: what is quoted, or a type that DuckDB would export wrong or as raw bytes."""
_check_json = msgspec.json.Decoder(Raw).decode


def _text(value: str, kind: DuckDBPyType) -> str:
    name = "decimal" if kind.id == "decimal" else _TEXTS.get(str(kind))
    return f"({SQL[name].format(value=value)})" if name else f"{value}::VARCHAR"


def _json(value: str, kind: DuckDBPyType, depth: int = 0) -> str:
    """An expression for the JSON text of a value."""
    item = f"item{depth}"
    if kind.id in _NARROW:
        text = f"{value}::VARCHAR"
    elif kind.id in _WIDE:
        exact = f"abs({value}::DOUBLE) < {_SAFE_INTEGER}"
        text = SQL["json_number"].format(text=_text(value, kind), exact=exact)
    elif kind.id in _FLOATS:
        text = SQL["json_number"].format(text=_text(value, kind), exact=f"isfinite({value})")
    elif kind.id in ("list", "array"):
        written = _json(item, _children(kind)[0][1], depth + 1)
        text = SQL["json_list"].format(value=value, item=item, written=written)
    elif kind.id == "map":
        written = _json(f"{item}.value", _children(kind)[1][1], depth + 1)
        text = SQL["json_map"].format(value=value, item=item, written=written)
    elif kind.id in ("struct", "tuple"):
        named = kind.id == "struct"
        members = " || ',' || ".join(
            f"{literal(msgspec.json.encode(name).decode())} || ':' || " * named
            + _json(f"struct_extract_at({value}, {place})", member, depth)
            for place, (name, member) in enumerate(_children(kind), 1)
        )
        start, end = map(literal, "{}" if named else "[]")
        text = f"CASE WHEN {value} IS NOT NULL THEN concat({start}, {members or 'NULL'}, {end}) END"
    else:
        text = f"to_json({f'to_base64({value})' if kind.id == 'blob' else _text(value, kind)})"
    return f"coalesce(({text})::VARCHAR, 'null')"


def _children(kind: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    return [(name, child) for name, child in kind.children if isinstance(child, DuckDBPyType)]


def _embedded(text: bytes | None) -> object:
    """A JSON value keeps every digit. DuckDB also takes what is not quite JSON, such as `nan`."""
    if text is None:
        return None
    try:
        value = _check_json(text)
    except (msgspec.DecodeError, RecursionError):
        return text.decode()
    digits = text.strip().removeprefix(b"-")
    too_wide = digits.isdigit() and (len(digits) > 16 or int(digits) >= _SAFE_INTEGER)
    return text.strip().decode() if too_wide else value


def _csv(value: str, kind: DuckDBPyType) -> str:
    text = _text(value, kind)
    if kind.id not in _NARROW | _WIDE | _FLOATS:
        text = SQL["csv_quoted"].format(value=SQL["csv_inert"].format(value=text))
    return f"coalesce({text}, '')"


def _collect(relation: duckdb.DuckDBPyRelation, job: Job, step: int) -> tuple[pa.Table, bool]:
    batches, room, cut = [], job.memory // _SHARE_OF_MEMORY, False
    reader = relation.to_arrow_reader(min(step, _BATCH_ROWS))
    for count, batch in enumerate(reader, 1):
        room, left = room - batch.nbytes, room
        if cut := room < 0:
            fitting = bisect_right(range(1, len(batch)), left, key=lambda n: batch[:n].nbytes)
            batches.append(batch[:fitting])
            break
        batches.append(batch)
        if count % _BATCH_ROWS == 0 and len(batch) == 1:  # Each takes far more than its `nbytes`.
            batches[-_BATCH_ROWS:] = [pa.concat_batches(batches[-_BATCH_ROWS:])]
    table = pa.Table.from_batches(batches, reader.schema)
    return table[: job.max_rows], cut or len(table) > job.max_rows


def _zoned(kind: pa.DataType, zone: str) -> pa.DataType:
    """Arrow does not know DuckDB's names for fixed offsets."""
    if pa.types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, "UTC" if zone == "+00:00" else zone)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_zoned(field.type, zone)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_zoned(kind.key_type, zone), _zoned(kind.item_type, zone))
    if pa.types.is_list(kind):
        return pa.list_(_zoned(kind.value_type, zone))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_zoned(kind.value_type, zone), kind.list_size)
    return kind


def _exportable(value: str, kind: DuckDBPyType) -> str:
    written = _NOT_IN_ARROW.sub(lambda found: found[1] or "VARCHAR", str(kind))
    return value if written == str(kind) else f"{value}::{written}"


def _write_arrow(relation: duckdb.DuckDBPyRelation, job: Job, step: int) -> tuple[pa.Buffer, bool]:
    cells = (_exportable(f"#{place}", kind) for place, kind in enumerate(relation.types, 1))
    table, truncated = _collect(relation.project(_named(cells)), job, step)
    table = table.rename_columns(relation.columns)
    table = table.cast(pa.schema([f.with_type(_zoned(f.type, job.zone)) for f in table.schema]))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue(), truncated


def _values(column: pa.ChunkedArray) -> list[bytes]:
    values: list[bytes] = column.cast(pa.binary()).to_pylist()
    return values


def _write_json(relation: duckdb.DuckDBPyRelation, job: Job, step: int) -> tuple[bytes, bool]:
    kinds = relation.types
    cells = (
        f"#{place}" if str(kind) == "JSON" else _json(f"#{place}", kind)
        for place, kind in enumerate(kinds, 1)
    )
    table, truncated = _collect(relation.project(_named(cells)), job, step)
    columns = (
        map(_embedded if str(kind) == "JSON" else Raw, _values(column))
        for kind, column in zip(kinds, table.columns, strict=True)
    )
    answer = {
        "columns": relation.columns,
        "types": list(map(str, kinds)),
        "rows": list(zip(*columns, strict=True)),
        "truncated": truncated,
    }
    return msgspec.json.encode(answer), truncated


def _write_csv(relation: duckdb.DuckDBPyRelation, job: Job, step: int) -> tuple[bytes, bool]:
    cells = (_csv(f"#{place}", kind) for place, kind in enumerate(relation.types, 1))
    names = (_csv(literal(name), duckdb.sqltypes.VARCHAR) for name in relation.columns)
    line, heading = (f"concat_ws(',', {', '.join(each)})" for each in (cells, names))
    table, truncated = _collect(relation.project(SQL["csv_line"].format(line=line)), job, step)
    with scans.connect() as connection:
        [(first,)] = connection.execute(f"SELECT encode({heading})").fetchall()
    return b"\r\n".join([first, *_values(table.column(0)), b""]), truncated


def _named(expressions: Iterable[str]) -> str:
    return ", ".join(f"{each} AS c{place}" for place, each in enumerate(expressions))


def write(
    relation: duckdb.DuckDBPyRelation, job: Job, step: int
) -> tuple[Outcome, bytes | pa.Buffer]:
    """Takes at most `step` rows at once."""
    writer = {wire.ARROW: _write_arrow, wire.JSON: _write_json, CSV: _write_csv}[job.form]
    body, truncated = writer(relation.limit(job.max_rows + 1), job, step)
    return Outcome(list(map(str, relation.types)), truncated), body
