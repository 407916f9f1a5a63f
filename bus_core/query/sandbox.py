"""A DuckDB that lives for one query, and can reach nothing but what that query may read."""

import re
from contextlib import closing
from operator import attrgetter

import duckdb
import pyarrow as pa

from bus_core.errors import BusError, FileDamagedError, InvalidSqlError
from bus_core.query import formats, scans
from bus_core.query.protocol import (
    REPORTS,
    SYSTEM_TABLE,
    USERS_TABLE,
    Damage,
    Job,
    Outcome,
    Source,
    Suspects,
    out_of_memory,
)
from bus_core.query.scans import Relay, listed
from bus_core.query.screening import Screened
from bus_core.schema import COLUMNS
from bus_core.statements import literal, statements

SQL = statements("query")
_TYPES = dict.fromkeys(COLUMNS, "BIGINT") | {
    **dict.fromkeys(("topic", "key", "id", "content_type", "store"), "VARCHAR"),
    "tags": "MAP(VARCHAR, VARCHAR)",
    "size": "INTEGER",
    "payload": "BLOB",
}
_QUERY_ERRORS = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError)
# DuckDB counts the lines of the text that it wraps around a query.
_LINE_NUMBER = re.compile(r"^LINE \d+:", re.MULTILINE)


class Sandbox:
    def __init__(self, connection: duckdb.DuckDBPyConnection, query: Screened, job: Job) -> None:
        self._connection = connection
        self._query = query
        self._columns = query.needs.columns
        self._job = job
        self._paths: list[str] = []
        self._relays: list[Relay] = []

    def run(self, journals: list[pa.Table]) -> tuple[Outcome | Suspects, bytes | pa.Buffer]:
        """Every file is closed when it returns. `journals` go with the job's sources."""
        files = [file for source in self._job.sources for file in source.files]
        try:
            with closing(self):
                rows = 1 if self._job.frugal else scans.batch_rows(files, self._columns)
                return formats.write(self._relation(journals), self._job, rows)
        except scans.FAILURES as error:
            cause = next((relay.failure for relay in self._relays if relay.failure), error)
            relayed = cause is not error
            # Arrow passes DuckDB's errors on as OSError.
            if isinstance(cause, MemoryError) or str(cause).startswith("Out of Memory Error"):
                raise out_of_memory(self._job.memory) from None
            if (relayed or not isinstance(cause, _QUERY_ERRORS)) and (
                causes := scans.unreadable(files, self._columns)
            ):
                return Suspects(causes), b""
            raise self._explain(str(cause)) from None

    def close(self) -> None:
        self._connection.close()
        for relay in self._relays:
            relay.close()

    def _explain(self, message: str) -> BusError:
        for source in self._job.sources:
            for damage in source.damaged:
                if damage.detail in message:
                    return FileDamagedError(damage.detail)
        return InvalidSqlError(_LINE_NUMBER.sub(lambda found: " " * len(found[0]), message))

    def _relation(self, journals: list[pa.Table]) -> duckdb.DuckDBPyRelation:
        connection, job = self._connection, self._job
        if self._query.lists_tables:
            names = [USERS_TABLE, SYSTEM_TABLE, *(f"{REPORTS}.{name}" for name in job.reports)]
            return connection.sql(SQL["show_tables"].format(names=listed(names)))
        scans.restrain(connection, job)
        for source, journal in zip(job.sources, journals, strict=True):
            self._add_messages(source, journal)
        connection.execute(f"CREATE SCHEMA {REPORTS}")
        for table in self._query.needs.tables - {USERS_TABLE, SYSTEM_TABLE}:
            self._add_report(table.removeprefix(f"{REPORTS}."))
        zone = f"GMT{job.zone}" if job.zone.startswith(("+", "-")) else job.zone
        connection.execute(SQL["lock"].format(zone=literal(zone), paths=listed(self._paths)))
        return connection.sql(self._query.text)

    def _add_messages(self, source: Source, journal: pa.Table) -> None:
        job = self._job
        room = 0 if job.frugal else scans.most_open(job.memory) // len(job.sources)
        whole = [file for file in source.files if not file.mixed]
        largest = {file.path for file in sorted(whole, key=attrgetter("count"))[::-1][:room]}
        direct = [file for file in whole if file.path in largest]
        self._paths += [file.path + suffix for file in direct for suffix in ("", ".wal")]
        parts = list(scans.selects(direct))
        for mixed in (False, True):
            files = [f for f in source.files if f.mixed == mixed and f.path not in largest]
            if files:
                self._relays.append(Relay(files, self._columns, source.topics, job))
                parts.append(self._from_arrow(f"{source.name}_{len(parts)}", self._relays[-1]))
        if source.damaged:
            parts.insert(0, self._from_damaged(f"{source.name}_damaged", source.damaged))
        if len(journal) or not parts:
            rows = scans.in_pieces(journal) if job.frugal else journal
            parts.append(self._from_arrow(f"{source.name}_journal", rows))
        view = SQL["messages"].format(name=source.name, parts="\nUNION ALL\n".join(parts))
        self._connection.execute(view)

    def _from_arrow(self, name: str, rows: object) -> str:
        """The rows have only the columns that the query may read."""
        self._connection.register(name, rows)
        columns = (
            f'"{column}"' if column in self._columns else f'NULL::{kind} AS "{column}"'
            for column, kind in _TYPES.items()
        )
        return f"SELECT {', '.join(columns)} FROM {name}"

    def _from_damaged(self, name: str, damaged: list[Damage]) -> str:
        rows = [
            {"store": damage.store, "topic": topic, "detail": damage.detail}
            for damage in damaged
            for topic in damage.topics
        ]
        self._connection.register(name, pa.Table.from_pylist(rows))
        columns = (
            "topic" if column == "topic" else f'error(detail)::{_TYPES[column]} AS "{column}"'
            for column in COLUMNS
        )
        return SQL["damaged"].format(columns=", ".join(columns), files=name)

    def _add_report(self, name: str) -> None:
        if not (days := self._job.reports.get(name)):
            known = ", ".join(self._job.reports) or "none yet; `bus rollup` makes them"
            raise InvalidSqlError(f"There is no report {name!r}. There are: {known}.")
        self._paths += days.values()
        paths = listed(list(days.values()))
        own = self._connection.sql(SQL["report"].format(paths=paths)).columns
        column = "day"
        while column in map(str.lower, own):
            column = f"report_{column}"
        rows = SQL["report_with_day"].format(paths=paths, day=column)
        self._connection.execute(f'CREATE VIEW {REPORTS}."{name}" AS {rows}')
