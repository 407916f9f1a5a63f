"""Which reports' files a query gets."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path

from bus_core.log.log import Log
from bus_core.patterns import USER_TOPICS, Patterns
from bus_core.reports.reports import Reports


class ReportTables:
    def __init__(self, root: Path, log: Log, reports: Reports) -> None:
        self._root = root
        self._topics = log.journal.topics
        self._reports = reports
        self._examined: dict[Path, tuple[int, int]] = {}

    def _allowed(self, visible: Patterns | None) -> set[tuple[str, str | None]] | None:
        """Names with their present code, since other code may have read other topics.

        With no code declared, nothing shows that a report was made from the present topics.
        """
        matching = self._topics.matching
        if visible is None or not (hidden := matching(USER_TOPICS) & ~matching(visible)).any():
            return None
        return {
            (name, rollup.code)
            for name, rollup in self._reports.rollups.items()
            if rollup.code and not (matching(Patterns.parse(rollup.topics)) & hidden).any()
        }

    def paths(
        self, visible: Patterns | None, only: date | None = None
    ) -> dict[str, dict[date, str]]:
        """By name and day, relative to the store root."""
        allowed, root = self._allowed(visible), f"{self._root}/"
        paths: defaultdict[str, dict[date, str]] = defaultdict(dict)
        for (name, day), made in sorted(self._reports.made.items()):
            if only in (None, day) and (allowed is None or (name, made.code) in allowed):
                paths[name][day] = str(self._reports.path(name, day)).removeprefix(root)
        return dict(paths)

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
