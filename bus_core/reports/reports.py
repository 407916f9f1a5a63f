"""Keeps the reports, and knows which are out of date."""

import hashlib
import re
import sqlite3
from collections import defaultdict
from datetime import date
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from gevent.lock import Semaphore

from bus_core import codec, disk
from bus_core.covering import covers_all
from bus_core.errors import ConflictError, FileDamagedError, InvalidRequestError, NotFoundError
from bus_core.log.catalog import File
from bus_core.log.log import Log
from bus_core.log.state import State
from bus_core.patterns import Patterns
from bus_core.reports.bodies import REPORT_NAME, ReportInfo, RollupInfo, check_topics
from bus_core.reports.provenance import ERASED, Inputs, Made, topics_read
from bus_core.reports.records import SQL, load_reports, report_path, saving_report
from bus_core.schema import Ints
from bus_core.threads import Threads
from bus_core.times import Time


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
    """`visible` limits a caller to the reports that were made from those topics alone."""

    def __init__(self, root: Path, state: State, log: Log) -> None:
        self._root = root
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
        self.made = load_reports(state.read)
        self._arriving: dict[tuple[str, date], Made] = {}
        """The record of the report that is being written."""
        log.rewriter.on_remove.append(self._note_erasure)

    def _note_erasure(self, day: date, topic_ids: Ints) -> None:
        """The digest cannot tell, since retention changes it too."""
        journal, rows = self._log.journal, []
        for records in (self.made, self._arriving):
            for key, made in records.items():
                stands = key[1] == day and not made.erased
                if stands and journal.topics.matching(made.topics)[topic_ids].any():
                    records[key] = made._replace(inputs=ERASED)
                    rows.append((ERASED, key[0], day.isoformat()))
        if rows:
            journal.defer(object(), lambda state: state.executemany(SQL["set_inputs"], rows))

    def declare(self, rollups: list[RollupInfo]) -> None:
        """Replaces the list of rollups. The reports of one that is left out are kept."""
        named = {rollup.name: rollup for rollup in rollups}
        for rollup in rollups:
            _check_name(rollup.name)
            check_topics(rollup.topics)
        rows = [(r.name, r.code, codec.to_json(r.topics)) for r in named.values()]

        def change(connection: sqlite3.Connection) -> None:
            connection.execute(SQL["forget_rollups"])
            connection.executemany(SQL["add_rollup"], rows)

        self._state.write(change)
        self.rollups = named

    def _rollup(self, name: str) -> RollupInfo:
        return self.rollups.get(name) or RollupInfo(name)

    def _sealed(self, topics: Patterns, day: date | None = None) -> dict[date, list[File]]:
        def chosen(file: File) -> bool:
            return bool(file.contents.sha256) and day in (None, file.day)

        by_day = groupby(self._log.files(topics, chosen), attrgetter("day"))
        return {day: list(files) for day, files in by_day}

    def shown(self, name: str, day: date, visible: Patterns | None) -> bool:
        made = self.made.get((name, day))
        return made is not None and covers_all(visible, made.topics)

    def _info(
        self, name: str, day: date, present: Inputs, visible: Patterns | None = None
    ) -> ReportInfo:
        thinned = self._log.thinned.any(day, present.topics)
        info = ReportInfo(name, day, "pending", present.digest, present.files, thinned)
        if self.shown(name, day, visible) and (name, day) not in self.damaged:
            made, rollup = self.made[name, day], self.rollups.get(name)
            info.rows, info.made_time, info.erased = made.rows, Time(made.made_ns), made.erased
            info.needs_force = thinned and not (made.partial or (rollup and made.misses(present)))
            if not (rollup and made.outdated(rollup, present, thinned)):
                info.state = "partial" if made.partial else "done"
        return info

    def all(self, visible: Patterns | None = None) -> list[ReportInfo]:
        """The days that are made and, of each rollup that reads only `visible`, those to make."""
        made_days = defaultdict(set)
        for name, day in self.made:
            if self.shown(name, day, visible):
                made_days[name].add(day)
        infos = []
        for name in sorted(self.rollups.keys() | made_days.keys()):
            topics = Patterns.parse(self._rollup(name).topics)
            sealed = self._sealed(topics) if name in self.rollups else {}
            days = made_days[name].union(sealed if covers_all(visible, topics) else ())
            infos += [
                self._info(name, day, Inputs.of(topics, sealed.get(day, [])), visible)
                for day in sorted(days)
            ]
        return infos

    def path(self, name: str, day: date) -> Path:
        _check_name(name)
        return self._root / report_path(name, day)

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
        _check_name(name)
        rows = self._thread.run(_count_rows, parquet)
        sha256 = self._thread.run(hashlib.sha256, parquet).hexdigest()
        with self.lock:
            rollup = self._rollup(name)
            topics = Patterns.parse(rollup.topics)
            present = Inputs.of(topics, self._sealed(topics, day).get(day, []))
            old = self._info(name, day, present)
            if old.needs_force and not force:
                raise ConflictError(
                    f"Retention has removed messages that the report {name!r} for {day} was made "
                    "from, so the new one is partial. Force it to replace the complete one."
                )
            inputs, code = inputs or present.digest, code or rollup.code
            made = Made(
                inputs=inputs,
                code=code,
                partial=old.thinned,
                rows=rows,
                made_ns=self._log.journal.now()[0],
                topics=topics_read(rollup, present, inputs, code),
                sha256=sha256,
                reach=present.reach if inputs == present.digest else {},
            )
            self._replace(name, day, made, parquet)
        return self._info(name, day, present)

    def _replace(self, name: str, day: date, made: Made, parquet: bytes) -> None:
        """Each record is read anew after a wait, since an erasure may have marked it."""
        key = (name, day)
        self._arriving[key] = made
        try:
            if key in self.made:
                self._state.write(saving_report(name, day, self.made[key].giving_way_to(made)))
                self.made[key] = self.made[key].giving_way_to(made)
            self._thread.run(disk.write, self.path(name, day), parquet)
            self._state.write(saving_report(name, day, self._arriving[key]))
            self.made[key] = self._arriving[key]
            self.damaged.pop(key, None)
        except OSError as error:
            raise disk.failure(error) from error
        finally:
            del self._arriving[key]

    def delete(self, name: str, day: date) -> None:
        with self.lock:
            path = self.find(name, day)
            self._state.execute(SQL["forget_report"], (name, day.isoformat()))
            del self.made[name, day]
            self.damaged.pop((name, day), None)
            self._thread.run(disk.remove, path)

    def close(self) -> None:
        self._thread.close()
