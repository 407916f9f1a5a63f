"""Which reports' files a query gets."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path

from bus_core.patterns import Patterns
from bus_core.reports.records import report_path
from bus_core.reports.reports import Reports

Paths = dict[str, dict[date, str]]
"""By name and day, relative to the store root."""


class ReportTables:
    def __init__(self, reports: Reports) -> None:
        self._reports = reports
        self._examined: dict[Path, tuple[int, int]] = {}

    def paths(self, visible: Patterns | None, only: date | None = None) -> Paths:
        paths: defaultdict[str, dict[date, str]] = defaultdict(dict)
        for name, day in sorted(self._reports.made):
            if only in (None, day) and self._reports.shown(name, day, visible):
                paths[name][day] = report_path(name, day)
        return dict(paths)

    def still_shown(self, paths: Paths, visible: Patterns | None) -> bool:
        """While a query runs, a file may be replaced by one that was made from other topics."""
        return all(self._reports.shown(name, day, visible) for name in paths for day in paths[name])

    def versions(self, name: str, days: Iterable[date]) -> object:
        """It changes when these days' files do."""
        made, damaged = self._reports.made, self._reports.damaged
        return [(made[name, day].sha256, (name, day) in damaged) for day in days]

    def verify(self, name: str, days: Iterable[date]) -> None:
        """Parquet has no checksums that DuckDB checks, so ours is, whenever a file has changed."""
        for day in days:
            path, stamp = self._reports.path(name, day), None
            with suppress(OSError):
                status = path.stat()
                stamp = (status.st_ctime_ns, status.st_size)
            if not stamp or self._examined.get(path) != stamp:
                self._reports.examine(name, day)
            self._reports.check(name, day)
            if stamp:
                self._examined[path] = stamp
