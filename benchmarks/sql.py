"""Group-bys over 10 million messages through the server, beside DuckDB on the same files."""

import time
from collections.abc import Callable
from functools import partial

import duckdb
import pyarrow as pa

import bus_core
from benchmarks.events import Events
from benchmarks.processes import bus_server
from benchmarks.results import Row
from bus_core.statements import literal

BATCH = 10_000
TOPICS = 100
ROUNDS = 7
_BY_TOPIC = "SELECT topic, count(*) AS n, sum(size) FROM messages GROUP BY 1 ORDER BY 1"
_BY_FIELD = "SELECT {}->>'country' AS c, count(*) AS n FROM messages GROUP BY 1 ORDER BY 1"
QUERIES = {
    "topic": (_BY_TOPIC, _BY_TOPIC),
    "a JSON field": (_BY_FIELD.format("data"), _BY_FIELD.format("decode(payload)")),
}


def _timed(query: Callable[[], pa.Table], count: int) -> tuple[float, list[tuple[object, ...]]]:
    began = time.perf_counter()
    table = query()
    milliseconds = (time.perf_counter() - began) * 1000
    if (counted := sum(table["n"].to_pylist())) != count:
        raise RuntimeError(f"The query counted {counted} messages, not {count}")
    return milliseconds, [tuple(row.values()) for row in table.to_pylist()]


def _compare(
    ours: Callable[[], pa.Table], theirs: Callable[[], pa.Table], count: int
) -> tuple[list[float], list[float]]:
    """In turns, after one run of each that is not counted."""
    runs = [(_timed(ours, count), _timed(theirs, count)) for _ in range(ROUNDS + 1)][1:]
    if any(our[1] != their[1] for our, their in runs):
        raise RuntimeError("The bus and DuckDB disagree")
    return [our[0] for our, _ in runs], [their[0] for _, their in runs]


def run(scale: float) -> list[Row]:
    batches, events, rows = max(round(scale * 10_000_000 / BATCH), 1), Events(), []
    with bus_server() as server, bus_core.connect(server.url) as bus, duckdb.connect() as peer:
        for _ in range(batches):
            bus.publish_batch(events.arrow(BATCH, TOPICS))
        bus.rotate()
        paths = ", ".join(literal(server.folder / file.path) for file in bus.files())
        peer.execute(f"CREATE VIEW messages AS FROM read_duckdb([{paths}])")
        for name, (query, direct) in QUERIES.items():
            ours, theirs = _compare(
                partial(bus.sql, query), partial(_directly, peer, direct), batches * BATCH
            )
            work = f"Group {batches * BATCH:,} messages by {name}"
            rows.append(Row(work, "ms", ours, "DuckDB on the files", theirs, at_most=2))
    return rows


def _directly(peer: duckdb.DuckDBPyConnection, query: str) -> pa.Table:
    return peer.sql(query).to_arrow_table()
