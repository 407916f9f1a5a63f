"""Keeps the reports, and knows which are out of date."""

import hashlib
import re
import sqlite3
from collections import defaultdict
from datetime import date
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from gevent.lock import Semaphore

from bus_core import codec, disk
from bus_core.errors import ConflictError, InvalidRequestError, NotFoundError
from bus_core.log.log import Log
from bus_core.log.state import State
from bus_core.patterns import Patterns
from bus_core.reports.bodies import REPORT_NAME, ReportInfo, RollupInfo
from bus_core.statements import statements
from bus_core.threads import Threads
from bus_core.times import Time

SQL = statements("reports")


class Made(NamedTuple):
    inputs: str
    code: str | None
    partial: bool
    rows: int
    made_ns: int


def _digest(checksums: list[str]) -> str:
    return hashlib.sha256(",".join(sorted(checksums)).encode()).hexdigest()[:32]


class Reports:
    def __init__(self, root: Path, state: State, log: Log) -> None:
        self._folder = root / "reports"
        self._state = state
        self._log = log
        self._lock = Semaphore()
        self._thread = Threads(1)
        self.rollups = {
            name: RollupInfo(name, code, codec.from_json(topics, tuple[str, ...]))
            for name, code, topics in state.read(SQL["rollups"])
        }
        self.made = {
            (name, date.fromisoformat(day)): Made(*rest)
            for name, day, *rest in state.read(SQL["reports"])
        }

    def declare(self, rollups: list[RollupInfo]) -> None:
        """Replaces the list of rollups. The reports of one that is left out are kept."""
        named = {rollup.name: rollup for rollup in rollups}
        for rollup in rollups:
            Patterns.parse(rollup.topics)
        rows = [(r.name, r.code, codec.to_json(r.topics)) for r in named.values()]

        def change(connection: sqlite3.Connection) -> None:
            connection.execute(SQL["forget_rollups"])
            connection.executemany(SQL["add_rollup"], rows)

        self._state.write(change)
        self.rollups = named

    def _topics(self, name: str) -> Patterns:
        return Patterns.parse(self.rollups.get(name, RollupInfo(name)).topics)

    def _inputs(self, name: str) -> dict[date, str]:
        checksums = defaultdict(list)
        for file in self._log.files(self._topics(name)):
            if file.contents.sha256 and not file.store.system:
                checksums[file.day].append(file.contents.sha256)
        return {day: _digest(found) for day, found in checksums.items()}

    def _info(self, name: str, day: date, inputs: str | None) -> ReportInfo:
        info = ReportInfo(name, day, "pending", inputs or _digest([]))
        if made := self.made.get((name, day)):
            info.rows, info.made_time = made.rows, Time(made.made_ns)
            rollup = self.rollups.get(name)
            current = made.inputs == info.inputs and (
                not rollup or rollup.code in (None, made.code)
            )
            # What retention has thinned cannot make a better report than a complete one.
            if (
                current
                or not rollup
                or (self._is_thinned(name, day) and not (made.partial and inputs))
            ):
                info.state = "partial" if made.partial else "done"
        return info

    def _is_thinned(self, name: str, day: date) -> bool:
        return self._log.thinned.any(day, self._topics(name))

    def all(self) -> list[ReportInfo]:
        infos = []
        for name in sorted(self.rollups.keys() | {name for name, _ in self.made}):
            inputs = self._inputs(name) if name in self.rollups else {}
            days = inputs.keys() | {day for made, day in self.made if made == name}
            infos += [self._info(name, day, inputs.get(day)) for day in sorted(days)]
        return infos

    def path(self, name: str, day: date) -> Path:
        if not re.fullmatch(REPORT_NAME, name):
            raise InvalidRequestError(
                f"{name!r} is not a report's name; use lower-case letters, digits and `_`."
            )
        return self._folder / name / f"{day}.parquet"

    def find(self, name: str, day: date) -> Path:
        if (name, day) not in self.made:
            raise NotFoundError(f"There is no report {name!r} for {day}; run `bus rollup`.")
        return self.path(name, day)

    def put(
        self,
        name: str,
        day: date,
        parquet: bytes,
        *,
        inputs: str | None = None,
        code: str | None = None,
        force: bool = False,
    ) -> ReportInfo:
        """`inputs` and `code` say what it was made from; unset, they are the present ones."""
        path = self.path(name, day)
        try:
            rows = pq.read_metadata(pa.BufferReader(parquet)).num_rows
        except (pa.ArrowException, OSError) as error:
            raise InvalidRequestError(f"The body is not a Parquet file: {error}") from None
        with self._lock:
            present = self._inputs(name).get(day)
            partial, old = self._is_thinned(name, day), self.made.get((name, day))
            if partial and old and not old.partial and not force:
                raise ConflictError(
                    f"Retention has removed messages that the report {name!r} for {day} was made "
                    "from, so the new one is partial. Force it to replace the complete one."
                )
            code = code or self.rollups.get(name, RollupInfo(name)).code
            made = Made(
                inputs or present or _digest([]), code, partial, rows, self._log.journal.now()[0]
            )
            # Until the new file and its record agree, a crash leaves the day pending.
            self._state.execute(SQL["outdate_report"], (name, day.isoformat()))
            try:
                self._thread.run(disk.write, path, parquet)
            except OSError as error:
                raise disk.failure(error) from error
            self._state.execute(SQL["save_report"], (name, day.isoformat(), *made))
            self.made[name, day] = made
        return self._info(name, day, present)

    def delete(self, name: str, day: date) -> None:
        with self._lock:
            path = self.find(name, day)
            self._state.execute(SQL["forget_report"], (name, day.isoformat()))
            del self.made[name, day]
            self._thread.run(disk.remove, path)

    def close(self) -> None:
        self._thread.close()
