"""Keeps the reports, and knows which are out of date."""

import hashlib
import re
import sqlite3
from collections import defaultdict
from datetime import date
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from gevent.lock import Semaphore

from bus_core import codec, disk
from bus_core.errors import ConflictError, FileDamagedError, InvalidRequestError, NotFoundError
from bus_core.log.catalog import File
from bus_core.log.log import Log
from bus_core.log.state import State
from bus_core.patterns import Patterns
from bus_core.reports.bodies import REPORT_NAME, ReportInfo, RollupInfo
from bus_core.schema import Ints
from bus_core.statements import statements
from bus_core.threads import Threads
from bus_core.times import Time

SQL = statements("reports")
ERASED = "erased"
"""In place of the digest of a report's inputs, once an erasure has taken some of them."""


class Inputs(NamedTuple):
    """The sealed files of one day that hold a rollup's topics."""

    digest: str
    files: int
    reach: dict[str, int]
    """The last seq in each store. Only new messages raise it, where erasing changes the digest."""

    @classmethod
    def of(cls, files: list[File]) -> "Inputs":
        checksums = ",".join(sorted(str(file.contents.sha256) for file in files))
        reach = {file.store.name: file.contents.last_seq for file in files}
        return cls(hashlib.sha256(checksums.encode()).hexdigest()[:32], len(files), reach)


NO_INPUTS = Inputs.of([])


class Made(NamedTuple):
    inputs: str
    code: str | None
    partial: bool
    rows: int
    made_ns: int
    sha256: str | None
    reach: dict[str, int]

    def misses(self, present: Inputs) -> bool:
        """Whether messages were sealed that it does not count."""
        return any(last > self.reach.get(store, 0) for store, last in present.reach.items())


def _check_name(name: str) -> None:
    if not re.fullmatch(REPORT_NAME, name):
        raise InvalidRequestError(
            f"{name!r} is not a report's name; use lower-case letters, digits and `_`."
        )


def _count_rows(parquet: bytes) -> int:
    """By reading them, since a file that only looks whole would break every query on the report."""
    try:
        return sum(map(len, pq.ParquetFile(pa.BufferReader(parquet)).iter_batches(1024)))
    except (pa.ArrowException, OSError) as error:
        raise InvalidRequestError(f"The body is not a Parquet file: {error}") from None


class Reports:
    def __init__(self, root: Path, state: State, log: Log) -> None:
        self._folder = root / "reports"
        self._state = state
        self._log = log
        self.lock = Semaphore()
        """While it is held, no report changes."""
        self.damaged: dict[tuple[str, date], str] = {}
        """What `examine` found wrong with a report's file."""
        self._thread = Threads(1)
        self.rollups = {
            name: RollupInfo(name, code, codec.from_json(topics, tuple[str, ...]))
            for name, code, topics in state.read(SQL["rollups"])
        }
        self.made = {
            (name, date.fromisoformat(day)): Made(
                inputs, code, bool(partial), rows, ns, sha, codec.from_json(reach, dict[str, int])
            )
            for name, day, inputs, code, partial, rows, ns, sha, reach in state.read(SQL["reports"])
        }
        log.rewriter.on_remove.append(self._note_erasure)

    def _note_erasure(self, day: date, topic_ids: Ints) -> None:
        """The digest cannot tell, since retention changes it too."""
        journal, rows = self._log.journal, []
        for name in [name for name, made_day in self.made if made_day == day]:
            made = self.made[name, day]
            if (
                made.inputs != ERASED
                and journal.topics.matching(self._topics(name))[topic_ids].any()
            ):
                self.made[name, day] = made._replace(inputs=ERASED)
                rows.append((ERASED, name, day.isoformat()))
        if rows:
            journal.defer(object(), lambda state: state.executemany(SQL["set_inputs"], rows))

    def declare(self, rollups: list[RollupInfo]) -> None:
        """Replaces the list of rollups. The reports of one that is left out are kept."""
        named = {rollup.name: rollup for rollup in rollups}
        for rollup in rollups:
            _check_name(rollup.name)
            Patterns.parse(rollup.topics)
        rows = [(r.name, r.code, codec.to_json(r.topics)) for r in named.values()]

        def change(connection: sqlite3.Connection) -> None:
            connection.execute(SQL["forget_rollups"])
            connection.executemany(SQL["add_rollup"], rows)

        self._state.write(change)
        self.rollups = named

    def _topics(self, name: str) -> Patterns:
        return Patterns.parse(self.rollups.get(name, RollupInfo(name)).topics)

    def _inputs(self, name: str, day: date | None = None) -> dict[date, Inputs]:
        def chosen(file: File) -> bool:
            return bool(file.contents.sha256) and not file.store.system and day in (None, file.day)

        by_day = groupby(self._log.files(self._topics(name), chosen), attrgetter("day"))
        return {day: Inputs.of(list(files)) for day, files in by_day}

    def _info(self, name: str, day: date, present: Inputs) -> ReportInfo:
        thinned = self._log.thinned.any(day, self._topics(name))
        info = ReportInfo(name, day, "pending", present.digest, present.files, thinned)
        if (made := self.made.get((name, day))) and (name, day) not in self.damaged:
            info.rows, info.made_time = made.rows, Time(made.made_ns)
            info.erased = made.inputs == ERASED
            if not (rollup := self.rollups.get(name)):
                outdated = False
            elif thinned:
                # Making it again would lose what has expired, so new code is no reason.
                outdated = made.misses(present) or info.erased
            else:
                outdated = made.inputs != present.digest or rollup.code not in (None, made.code)
            info.needs_force = thinned and not (made.partial or (rollup and made.misses(present)))
            if not outdated:
                info.state = "partial" if made.partial else "done"
        return info

    def all(self) -> list[ReportInfo]:
        made_days = defaultdict(set)
        for name, day in self.made:
            made_days[name].add(day)
        infos = []
        for name in sorted(self.rollups.keys() | made_days.keys()):
            inputs = self._inputs(name) if name in self.rollups else {}
            days = sorted(inputs.keys() | made_days[name])
            infos += [self._info(name, day, inputs.get(day, NO_INPUTS)) for day in days]
        return infos

    def path(self, name: str, day: date) -> Path:
        _check_name(name)
        return self._folder / name / f"{day}.parquet"

    def find(self, name: str, day: date) -> Path:
        if (name, day) not in self.made:
            raise NotFoundError(f"There is no report {name!r} for {day}; run `bus rollup`.")
        return self.path(name, day)

    def examine(self, name: str, day: date) -> None:
        """Compares a report's file with its checksum, and notes the result in `damaged`."""
        with self.lock:
            if made := self.made.get((name, day)):
                try:
                    if self._thread.run(disk.checksum, self.path(name, day)) == made.sha256:
                        self.damaged.pop((name, day), None)
                    elif made.sha256:
                        self.damaged[name, day] = "its checksum is wrong"
                except FileNotFoundError:
                    self.damaged[name, day] = "it is missing"
                except OSError as error:
                    raise disk.failure(error) from error

    def check(self, name: str, day: date) -> None:
        if cause := self.damaged.get((name, day)):
            raise FileDamagedError(
                f"The file of the report {name!r} for {day} is damaged ({cause}). Put a good copy "
                "back with `bus repair`, make it again with `bus rollup`, or delete the report."
            )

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
        rows = self._thread.run(_count_rows, parquet)
        sha256 = self._thread.run(hashlib.sha256, parquet).hexdigest()
        with self.lock:
            present = self._inputs(name, day).get(day, NO_INPUTS)
            old = self._info(name, day, present)
            if old.needs_force and not force:
                raise ConflictError(
                    f"Retention has removed messages that the report {name!r} for {day} was made "
                    "from, so the new one is partial. Force it to replace the complete one."
                )
            made = Made(
                inputs=inputs or present.digest,
                code=code or self.rollups.get(name, RollupInfo(name)).code,
                partial=old.thinned,
                rows=rows,
                made_ns=self._log.journal.now()[0],
                sha256=sha256,
                reach=present.reach if inputs in (None, present.digest) else {},
            )
            # Until the new file and its record agree, a crash leaves the day pending.
            self._state.execute(SQL["outdate_report"], (name, day.isoformat(), made.partial))
            if before := self.made.get((name, day)):
                self.made[name, day] = before._replace(inputs="", reach={}, sha256=None)
            try:
                self._thread.run(disk.write, path, parquet)
            except OSError as error:
                raise disk.failure(error) from error
            if before and self.made[name, day].inputs == ERASED:  # While the file was written.
                made = made._replace(inputs=ERASED)
            record = (name, day.isoformat(), *made[:-1], codec.to_json(made.reach))
            self._state.execute(SQL["save_report"], record)
            self.made[name, day] = made
            self.damaged.pop((name, day), None)
        return self._info(name, day, present)

    def delete(self, name: str, day: date) -> None:
        with self.lock:
            path = self.find(name, day)
            self._state.execute(SQL["forget_report"], (name, day.isoformat()))
            del self.made[name, day]
            self.damaged.pop((name, day), None)
            self._thread.run(disk.remove, path)

    def close(self) -> None:
        self._thread.close()
