"""Runs users' SQL."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial

import gevent
import pyarrow as pa

from bus_core import wire
from bus_core.days import zone_name
from bus_core.errors import FileDamagedError, InvalidSqlError, LimitReachedError, TooLargeError
from bus_core.log.catalog import File
from bus_core.log.log import Log
from bus_core.patterns import Patterns
from bus_core.query.bodies import Column, Table
from bus_core.query.protocol import REPORTS, Channel, Job, Needs, Outcome, Suspects
from bus_core.query.report_tables import ReportTables
from bus_core.query.snapshot import TABLES, Snapshot, files_of
from bus_core.query.workers import Turn, Workers
from bus_core.reports.reports import Reports
from bus_core.settings import Settings
from bus_core.units import format_size

MAX_QUERY_LENGTH = 1 << 20
_ERASURE_GAP = 0.5
_COPIES = 32
"""The most times over that a payload is held on its way to a result."""


@dataclass
class _Request:
    query: str
    visible: Patterns | None
    max_rows: int
    form: str
    report_day: date | None
    frugal: bool = False


@dataclass
class Result:
    body: bytes
    """In the form that was asked for."""
    types: list[str]
    """DuckDB's name for the type of each column."""
    truncated: bool

    @cached_property
    def table(self) -> pa.Table:
        """Of a result in Arrow."""
        return pa.ipc.open_stream(self.body).read_all()


def _ask(query: str, channel: Channel) -> Needs:
    channel.send(query)
    needs: Needs = channel.answer(Needs)
    return needs


def _hand_over(job: Job, snapshot: Snapshot, needs: Needs, channel: Channel) -> Result | Suspects:
    channel.send(job)
    for rows in snapshot.journals(needs.columns):
        channel.send_rows(rows)
    answer: Outcome | Suspects = channel.answer(Outcome | Suspects)
    if isinstance(answer, Suspects):
        return answer
    return Result(channel.receive_bytes(), answer.types, answer.truncated)


class Queries:
    """`visible` limits a caller to some topics, and to the reports made from those alone."""

    def __init__(self, settings: Settings, log: Log, reports: Reports) -> None:
        self._settings = settings
        self._log = log
        self._reports = ReportTables(reports)
        self.workers = Workers(settings)
        self._pinning = 0
        self._unpinned_at = 0.0
        self._described: dict[str, tuple[object, list[Column]]] = {}

    def run(
        self,
        query: str,
        *,
        visible: Patterns | None = None,
        max_rows: int | None = None,
        form: str = wire.ARROW,
        report_day: date | None = None,
    ) -> Result:
        """`form` is the media type of Arrow, JSON or CSV. `report_day` leaves out other days."""
        if len(query) > MAX_QUERY_LENGTH:
            raise TooLargeError(f"A query is at most {format_size(MAX_QUERY_LENGTH)} long.")
        most = min(max_rows or self._settings.sql_max_rows, self._settings.sql_max_rows)
        asked = _Request(query, visible, most, form, report_day)
        seconds: float = self._settings.sql_timeout
        while True:
            with self.workers.turn(seconds) as turn:
                if result := self._attempt(turn, asked):
                    return result
                if not (seconds := turn.seconds_left):
                    raise turn.too_slow()

    def _attempt(self, turn: Turn, asked: _Request) -> Result | None:
        """None if it must run again: what it read has changed, or `asked` is now frugal."""
        settings, visible = self._settings, asked.visible
        needs = turn.talk(partial(_ask, asked.query))
        reports = self._reports.paths(visible, asked.report_day)
        named = {
            name: days for name, days in reports.items() if f"{REPORTS}.{name}" in needs.tables
        }
        tables = sorted(needs.tables & TABLES.keys())
        with turn.uncounted():
            for name, days in named.items():
                self._reports.verify(name, days)
            for table in tables:
                self._confirm(files_of(self._log, table, visible), turn)
        self._log.retention.apply()
        with ExitStack() as pins:
            if tables:
                pins.enter_context(self._after_erasure(turn))
            with gevent.Timeout(turn.seconds_left, turn.too_slow()):
                snapshot = Snapshot(self._log, tables, visible, pins)
            job = Job(
                snapshot.sources,
                reports,
                asked.form,
                asked.max_rows,
                zone_name(settings.zone),
                int(settings.sql_memory),
                turn.seconds_left,
                asked.frugal,
            )
            turn.given_bytes = snapshot.journal_bytes
            try:
                answer = turn.talk(partial(_hand_over, job, snapshot, needs), last=True)
            except LimitReachedError:
                wide = "payload" in needs.columns or "tags" in needs.columns
                bulky = wide and snapshot.nbytes * _COPIES > job.memory
                if asked.frugal or not (bulky and turn.seconds_left):
                    raise
                asked.frugal = True
                return None
            if isinstance(answer, Result):
                stale = snapshot.erased_since or not self._reports.still_shown(named, visible)
                return None if stale else answer
            for path, cause in answer.causes.items():
                error = self._log.catalog.diagnose(snapshot.files[path], Exception(cause))
                if not isinstance(error, FileDamagedError):
                    raise error
            return None

    @contextmanager
    def _after_erasure(self, turn: Turn) -> Iterator[None]:
        """Queries that overlap would keep files pinned for ever, so an erasure gets gaps."""
        with turn.uncounted():
            while self._log.eraser.unfinished and not turn.ended:
                if not self._pinning and time.monotonic() - self._unpinned_at > _ERASURE_GAP:
                    break
                gevent.sleep(_ERASURE_GAP / 5)
        self._pinning += 1
        try:
            yield
        finally:
            self._pinning -= 1
            self._unpinned_at = time.monotonic()

    def _confirm(self, files: list[File], turn: Turn) -> None:
        """Marks those that are not as recorded: to DuckDB, a file with fewer rows is sound."""
        catalog = self._log.catalog
        for file in files:
            if (not file.opened or catalog.was_touched(file)) and not turn.ended:
                with catalog.pins.reading([file]), suppress(FileDamagedError):
                    if not file.removed:
                        catalog.confirm(file)

    def schema(self, visible: Patterns | None = None) -> list[Table]:
        """The tables, with their columns and types."""
        versions: dict[str, object] = dict.fromkeys(TABLES)
        for name, days in self._reports.paths(visible).items():
            versions[f'{REPORTS}."{name}"'] = self._reports.versions(name, days)
        tables = []
        for name, version in versions.items():
            known, columns = self._described.get(name, (None, []))
            if known != version or not columns:
                self._described[name] = (version, self._describe(name, visible))
            tables.append(Table(name.replace('"', ""), self._described[name][1]))
        return tables

    def _describe(self, table: str, visible: Patterns | None) -> list[Column]:
        try:
            result = self.run(
                f"FROM {table} LIMIT 0", visible=Patterns() if table in TABLES else visible
            )
        except (FileDamagedError, InvalidSqlError):
            return []  # The other tables are still listed, and a query of this one gives the cause.
        return list(map(Column, result.table.column_names, result.types))
