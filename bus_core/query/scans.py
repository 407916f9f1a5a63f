"""Reading the log's files in the child.

DuckDB keeps each file that a query has read open until its end. So a query gets only as many as it
may have open, and the others are relayed to it as Arrow, a few at a time, by another DuckDB. That
one also reads the files with topics that the caller may not see: a filter in a view would not do,
since DuckDB may first run the caller's own conditions, whose errors quote what they were given.

DuckDB also works on 2048 rows at once, whatever their size. So a frugal job gets all its rows as
Arrow, in pieces of a bounded size.
"""

import resource
from collections.abc import Iterator, Sequence

import duckdb
import pyarrow as pa

from bus_core.log import duckfile
from bus_core.query.protocol import FilePart, Job, schema_of
from bus_core.schema import COLUMNS, ENVELOPE
from bus_core.statements import literal, statements

SQL = statements("query")
FAILURES = (duckdb.Error, pa.ArrowException, OSError)
_SPARE_DESCRIPTORS = 32
_OPEN_FILE_BYTES = 1 << 20
_BATCH_BYTES = 8 << 20
_BATCH_ROWS = 65_536


def connect() -> duckdb.DuckDBPyConnection:
    """It never spills to disk, where an erasure would not reach."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "temp_directory": "",
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "allow_persistent_secrets": False,
        "python_enable_replacements": False,
    }
    return duckdb.connect(config=config)


def restrain(connection: duckdb.DuckDBPyConnection, job: Job) -> None:
    connection.execute(f"SET memory_limit = '{job.memory}B'")
    if job.frugal:
        connection.execute(SQL["frugal"])


def listed(texts: Sequence[object]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def most_open(memory: int) -> int:
    """How many files a query reads directly. As many again are left for relaying."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(min((descriptors - _SPARE_DESCRIPTORS) // 2, memory // _OPEN_FILE_BYTES), 1)


def batch_rows(files: Sequence[FilePart], columns: list[str]) -> int:
    """How many of these files' rows to take at once."""
    payload, tags = "payload" in columns, "tags" in columns
    sizes = ((payload * f.payload_bytes + tags * f.envelope_bytes) // f.count for f in files)
    return min(_BATCH_BYTES // max(max(sizes, default=1), 1) + 1, _BATCH_ROWS)


def in_pieces(rows: pa.Table) -> pa.Table:
    """The same rows, in batches that are small or have one row."""

    def split(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
        if batch.nbytes <= _BATCH_BYTES or not (half := len(batch) // 2):
            return [batch]
        return split(batch[:half]) + split(batch[half:])

    pieces = [piece for batch in rows.to_batches() for piece in split(batch)]
    return pa.Table.from_batches(pieces, rows.schema)


def selects(files: Sequence[FilePart]) -> Iterator[str]:
    """Queries that together give these files' rows. Most files need no test of each row."""

    def select(chosen: list[FilePart], condition: str) -> str:
        return SQL["files"].format(
            columns=", ".join(f'"{name}"' for name in COLUMNS),
            stores=listed([file.store for file in chosen]),
            paths=listed([file.path for file in chosen]),
            condition=condition,
        )

    if whole := [file for file in files if not file.bounds]:
        yield select(whole, "true")
    if cut := [file for file in files if file.bounds]:
        firsts, lasts = map(list, zip(*(file.bounds or () for file in cut), strict=True))
        yield select(cut, SQL["within_bounds"].format(firsts=firsts, lasts=lasts))


def _narrowed(files: Sequence[FilePart], columns: list[str], condition: str = "true") -> str:
    names = ", ".join(f'"{name}"' for name in columns)
    return f"SELECT {names} FROM ({' UNION ALL '.join(selects(files))}) WHERE {condition}"


def _pieces(connection: duckdb.DuckDBPyConnection, file: FilePart) -> list[tuple[int, int]]:
    rows = _narrowed([file], list(ENVELOPE))
    query = SQL["pieces"].format(rows=rows, envelope=duckfile.SQL["envelope"], bytes=_BATCH_BYTES)
    return connection.execute(query).fetchall()


class Relay:
    """An Arrow source that reads its files anew for each scan."""

    def __init__(
        self, files: list[FilePart], columns: list[str], topics: list[str], job: Job
    ) -> None:
        self._files = files
        self._columns = columns
        self._topics = pa.table({"topic": pa.array(topics, pa.string())})
        self._job = job
        self._schema = schema_of(columns)
        self._connections: list[duckdb.DuckDBPyConnection] = []
        self.failure: Exception | None = None

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        self._connections.append(connection := connect())
        step = max(min(most_open(self._job.memory) // 8, 32), 1)
        try:
            restrain(connection, self._job)
            connection.register("topics", self._topics)
            for start in range(0, len(self._files), step):
                yield from self._read(connection, self._files[start : start + step])
        except FAILURES as error:
            self.failure = error
            raise

    def _read(
        self, connection: duckdb.DuckDBPyConnection, files: list[FilePart]
    ) -> Iterator[pa.RecordBatch]:
        seen = "topic IN (FROM topics)" if any(file.mixed for file in files) else "true"
        if self._job.frugal:
            queries: Iterator[str] = (
                _narrowed([file], self._columns, f"seq BETWEEN {first} AND {last} AND {seen}")
                for file in files
                for first, last in _pieces(connection, file)
            )
            rows = _BATCH_ROWS
        else:
            queries = iter([_narrowed(files, self._columns, seen)])
            rows = batch_rows(files, self._columns)
        for query in queries:
            for batch in connection.sql(query).to_arrow_reader(rows):
                yield batch.cast(self._schema)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()


def unreadable(files: Sequence[FilePart], columns: list[str]) -> dict[str, str]:
    """Reads each file alone, since DuckDB's errors seldom say which one they are about."""
    causes, connection = {}, connect()
    for file in files:
        try:
            connection.execute(SQL["probe"].format(rows=_narrowed([file], columns))).fetchall()
        except duckdb.Error as error:
            causes[file.path] = str(error)
            connection.close()  # After some errors DuckDB refuses all further work.
            connection = connect()
    connection.close()
    return causes
