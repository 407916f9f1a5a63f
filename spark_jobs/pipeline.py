"""Does all the pending rollups, in one Spark application."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from bus_core import Client
from bus_core.client.protocol import json_call
from bus_core.errors import ConflictError, InvalidRequestError
from bus_core.reports.bodies import ReportInfo, RollupList
from bus_core.settings import Settings
from bus_core.units import counted

from .causes import cause_of
from .rollups import Broken, Rollup, find_rollups

Say = Callable[[str], None]


class Job(NamedTuple):
    rollup: Rollup
    report: ReportInfo


@dataclass(frozen=True)
class Request:
    reports: tuple[str, ...] = ()
    """With none, all of them."""
    first_day: date | None = None
    last_day: date | None = None
    force: bool = False
    rotate: bool = False
    forget: tuple[str, ...] = ()

    def names(self, name: str) -> bool:
        return name in self.reports or not self.reports

    def wants(self, report: ReportInfo) -> bool:
        again = bool(self.first_day or self.last_day or self.force)
        in_range = (self.first_day or date.min) <= report.day <= (self.last_day or date.max)
        return self.names(report.name) and in_range and (again or report.state == "pending")

    def reason_to_keep(self, report: ReportInfo) -> str | None:
        if report.erased and report.needs_force and not self.force:
            return (
                "it may count erased messages, but others have expired. To replace it by a partial "
                f"one, pass --force --report {report.name} --from {report.day} --until {report.day}"
            )
        emptied = self.force and self.reports and self.first_day and self.last_day
        if report.thinned and report.state != "pending" and not (report.files or emptied):
            return "all its messages have expired; --force --report --from --until empties it"
        if report.needs_force and not self.force:
            return "some of its messages have expired; --force replaces it by a partial one"
        return None


class Pipeline:
    """`say` gets the progress, and `complain` each failure."""

    def __init__(self, bus: Client, settings: Settings, say: Say, complain: Say) -> None:
        self._bus = bus
        self._settings = settings
        self._say = say
        self._complain = complain

    def run(self, request: Request) -> int:
        """Returns the number of failures."""
        zone = self._bus.status().timezone
        found = find_rollups(self._settings, zone)
        known = [rollup.name for rollup in found]
        if unknown := [name for name in request.reports if name not in known]:
            raise InvalidRequestError(
                f"There is no rollup {unknown[0]!r}; there are {', '.join(known)}."
            )
        broken = [one for one in found if isinstance(one, Broken) and request.names(one.name)]
        for one in broken:
            self._complain(f"{one.name} failed: {one.origin}: {one.cause}")
        self._declare(found, request.forget)
        if request.rotate:
            self._bus.rotate()
        rollups = {one.name: one for one in found if isinstance(one, Rollup)}
        reports = sorted(self._bus.reports(), key=lambda report: report.day)
        if jobs := list(self._jobs(rollups, reports, request)):
            return len(broken) + self._do(jobs, zone, request.force)
        self._say(
            "Nothing is to be made." if any(map(request.wants, reports)) else "Nothing is pending."
        )
        return len(broken)

    def _declare(self, found: list[Rollup | Broken], forget: tuple[str, ...]) -> None:
        """A rollup that is broken, or that this run's settings do not name, stays declared."""
        listed = self._bus.send(json_call("GET", "/v1/rollups", RollupList)).rollups
        declared = {info.name: info for info in listed}
        absent = declared.keys() - {one.name for one in found}
        for name in dict.fromkeys(forget):
            if name not in absent:
                raise InvalidRequestError(
                    f"Cannot forget {name!r}: only a rollup that has been run, and then removed "
                    "from the rollup_folder or rollup_functions, can be forgotten."
                )
            del declared[name]
        for name in sorted(absent.difference(forget)):
            self._say(
                f"{name} is left out: these settings have no such rollup. Name its settings with "
                f"--config or, if it is gone for good, pass --forget {name}."
            )
        declared |= {one.name: one.info() for one in found if isinstance(one, Rollup)}
        self._bus.declare_rollups(declared.values())

    def _jobs(
        self, rollups: dict[str, Rollup], reports: list[ReportInfo], request: Request
    ) -> Iterator[Job]:
        for report in reports:
            if report.name in rollups and request.wants(report):
                if reason := request.reason_to_keep(report):
                    self._say(f"{report.name} {report.day} is kept: {reason}.")
                else:
                    yield Job(rollups[report.name], report)

    def _do(self, jobs: list[Job], zone: str, force: bool) -> int:
        # PySpark takes long to import, and most runs have nothing to do.
        from .making import make_report  # noqa: PLC0415
        from .session import spark_session  # noqa: PLC0415

        bus, master, failures = self._bus, self._settings.spark_master, 0
        self._say(f"Starting Spark on {master} for {counted(len(jobs), 'report')}.")
        conf = self._settings.spark_conf | {"spark.sql.session.timeZone": zone}
        with spark_session(master, conf) as spark:
            for number, (rollup, report) in enumerate(jobs, 1):
                name, day, began = report.name, report.day, time.monotonic()
                title = f"[{number}/{len(jobs)}] {name} {day}"
                try:
                    parquet = make_report(spark, rollup, day, bus.url)
                    made = bus.put_report(
                        name, day, parquet, inputs=report.inputs, code=rollup.code, force=force
                    )
                except ConflictError as error:
                    self._say(f"{title} is kept: {error.detail}")
                except (Exception, SystemExit) as error:  # The user's code fails alone.
                    failures += 1
                    self._complain(f"{title} failed: {rollup.origin}: {cause_of(error)}")
                else:
                    took = f"{counted(made.rows or 0, 'row')} in {time.monotonic() - began:.1f} s"
                    self._say(f"{title}: {took}{', partial' if made.thinned else ''}")
        return failures
