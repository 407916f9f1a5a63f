"""Reading and writing one DuckDB file. These functions block, and run in real threads.

No file stays open between calls, so open files and memory do not grow with the number of stores.
"""

import glob
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import numpy as np
import pyarrow as pa

from bus_core import disk
from bus_core.errors import NewerFormatError
from bus_core.schema import MESSAGES, Ints, is_uniform, numbers
from bus_core.statements import literal, statements

FORMAT = 1
ROW_GROUP = 122_880
SIZES = ("seq", "size", "envelope")
"""Columns that say what rows would take in memory. The last is worked out as they are read."""
_READABLE = MESSAGES.append(pa.field("envelope", pa.int32()))
_VECTOR = 2048
_BLOCK_BYTES = 65_536
SQL = statements("file")
# By whether it writes. One thread is faster than two here, and leaves a core for the server.
_CONFIGS: dict[bool, dict[str, Any]] = {
    write: {"threads": 1, "temp_directory": "", "autoinstall_known_extensions": False}
    for write in (False, True)
}
# Not thread-local: DuckDB aborts the process if a thread drops a connection while Python exits.
_idle: dict[bool, list[duckdb.DuckDBPyConnection]] = {False: [], True: []}


class Label(msgspec.Struct):
    """The comment on a file's table."""

    format: int
    bus: str = ""
    store: str = ""
    day: str = ""


class BusyError(Exception):
    """Another program has the file open."""


def pool_blocks() -> None:
    """Spares appends their page faults, a tenth of their time. Only for a process that never forks.

    Each writer then reserves as much address space as there is memory, which can fail a fork.
    """
    _CONFIGS[True] |= {"default_block_size": _BLOCK_BYTES, "block_allocator_memory": "48MiB"}


def _connect(*, write: bool) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=_CONFIGS[write]).execute(SQL["configure"])


@contextmanager
def _connection(name: str, *, write: bool = False) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        connection = _idle[write].pop()
    except IndexError:
        connection = _connect(write=write)
    try:
        yield connection
    except BaseException as error:
        connection.close()  # After some errors DuckDB refuses all further work.
        if "Conflicting lock" in str(error):
            raise BusyError(f"another program has {name} open") from error
        raise
    _idle[write].append(connection)


@contextmanager
def _attached(path: Path, *, write: bool = False) -> Iterator[duckdb.DuckDBPyConnection]:
    attach = SQL["attach_to_write" if write else "attach_to_read"]
    with _connection(path.name, write=write) as connection:
        connection.execute(attach.format(path=literal(path), block_bytes=_BLOCK_BYTES))
        yield connection
        connection.execute("DETACH file")


def read_label(path: Path) -> Label:
    """Refuses a file of a newer format."""
    with _attached(path) as connection:
        comments = connection.execute(SQL["label"]).fetchall()
    label = msgspec.json.decode(comments[0][0] or "" if comments else "", type=Label)
    if label.format > FORMAT:
        raise NewerFormatError(
            f"{path.name} has format version {label.format}, and this bus-core reads up to "
            f"{FORMAT}. Upgrade bus-core; nothing was changed."
        )
    return label


def _with_shared_tags(rows: pa.Table) -> pa.Table:
    """DuckDB checks each map that it is given, slowly. In a dictionary, it checks each once."""
    chunks = rows["tags"].chunks
    if not all(map(is_uniform, chunks)):
        return rows
    shared = [pa.DictionaryArray.from_arrays(np.zeros(len(c), np.int8), c[:1]) for c in chunks]
    return rows.set_column(MESSAGES.get_field_index("tags"), "tags", pa.chunked_array(shared))


def append(path: Path, rows: pa.Table, new: Label | None, *, regroup: bool = False) -> int:
    """Adds rows durably, to a file that is made if `new` is given. Returns the file's size.

    With `regroup`, DuckDB may merge small row groups, which it does by writing them again.
    """
    if new:
        disk.make_folder(path.parent)
    else:
        path.stat()  # DuckDB would make an empty file in place of a missing one.
    with _attached(path, write=True) as connection:
        connection.execute(f"SET max_vacuum_tasks = {100 if regroup else 0}")
        if new:
            label = literal(msgspec.json.encode(new).decode())
            # Ids all differ, so a dictionary is slow for them. But zstd spends bytes on each null.
            id_codec = "" if rows["id"].null_count else "USING COMPRESSION zstd"
            connection.execute(SQL["create"].format(label=label, id_codec=id_codec))
        connection.register("rows", _with_shared_tags(rows))
        connection.execute(SQL["append"])
        connection.unregister("rows")
        connection.execute("CHECKPOINT file")
    disk.sync(path)
    disk.sync(path.parent)  # Also for a file that was there: DuckDB's own log has come and gone.
    return path.stat().st_size


def _fetch(
    connection: duckdb.DuckDBPyConnection,
    query: str,
    tables: Mapping[str, pa.Table],
    most_envelopes: int | None = None,
) -> pa.Table:
    for name, table in tables.items():
        connection.register(name, table)
    result = connection.sql(query)
    rows = result.to_arrow_table() if most_envelopes is None else _first(result, most_envelopes)
    for name in tables:
        connection.unregister(name)
    return rows


def _first(result: duckdb.DuckDBPyRelation, most_envelopes: int) -> pa.Table:
    batches = []
    try:
        with result.to_arrow_reader(_VECTOR) as reader:
            for batch in reader:
                batches.append(batch)
                if (most_envelopes := most_envelopes - numbers(batch, "envelope").sum()) < 0:
                    break
            return pa.Table.from_batches(batches, reader.schema)
    except OSError as error:  # Arrow passes DuckDB's errors on as these, which blame the disk.
        raise duckdb.Error(str(error)) from None


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(
        f"{SQL[name]} AS {name}" if name == "envelope" else f'"{name}"' for name in columns
    )


def _as_messages(rows: pa.Table, columns: Sequence[str]) -> pa.Table:
    return rows.select(columns).cast(pa.schema(map(_READABLE.field, columns)))


def select(
    path: Path,
    columns: Sequence[str],
    condition: str,
    tables: Mapping[str, pa.Table],
    limit: int | None = None,
    most_envelopes: int | None = None,
) -> pa.Table:
    """The first rows that meet a condition, in seq order. The condition may use `tables`.

    The columns may be SIZES. It can then end early, once the envelopes exceed `most_envelopes`.
    """
    values = {"columns": _listed(columns), "condition": condition, "limit": limit or "NULL"}
    with _attached(path) as connection:
        rows = _fetch(connection, SQL["select"].format(**values), tables, most_envelopes)
    return _as_messages(rows, columns)


def select_all(
    paths: list[Path], columns: Sequence[str], condition: str, tables: Mapping[str, pa.Table]
) -> tuple[pa.Table, Ints]:
    """All such rows of several files, in any order, and the index of each one's file."""
    listed = ", ".join(literal(glob.escape(str(path))) for path in paths)
    query = SQL["select_all"].format(columns=_listed(columns), paths=listed, condition=condition)
    with _connection("a file") as connection:
        rows = _fetch(connection, query, tables)
    return _as_messages(rows, columns), numbers(rows, "owner")


def run(path: Path, statement: str, *, write: bool = False) -> list[tuple[Any, ...]]:
    """Runs SQL on a file that exists, attached as `file`."""
    path.stat()
    with _attached(path, write=write) as connection:
        return connection.execute(statement).fetchall()


def forget_wal(path: Path) -> None:
    """The journal holds all that DuckDB's own log could, and replaying that log can fail."""
    disk.remove(path.with_name(f"{path.name}.wal"))
