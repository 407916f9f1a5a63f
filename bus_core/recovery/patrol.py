"""Notices damage without waiting for a read, and notices when a good copy is back.

A round costs one `stat` per file. Only a file that looks changed is read.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bus_core import disk
from bus_core.bodies import Notice
from bus_core.errors import BusError, NewerFormatError
from bus_core.log import duckfile
from bus_core.log.catalog import Catalog, File
from bus_core.log.inspection import FILE_ERRORS, SQL, Depth, Signature, signature
from bus_core.log.state import STATE_FILE
from bus_core.recovery.bodies import Damage, Verified
from bus_core.reports.records import report_path
from bus_core.reports.reports import Reports
from bus_core.threads import Chore, Threads

INTERVAL = 10.0
_STATE_FILES = (STATE_FILE, f"{STATE_FILE}-wal")


class Patrol:
    def __init__(self, catalog: Catalog, reports: Reports) -> None:
        self._catalog = catalog
        self._root = catalog.root
        self._reports = reports
        self._thread = Threads(1)
        self._seen_reports: dict[Path, Signature] = {}
        self._state_inodes = {name: signature(self._root / name)[2] for name in _STATE_FILES}
        self._lost_state: list[str] = []
        with suppress(BusError):  # The chore tries again, and shows the failure.
            self.go_round()
        self.chore = Chore("patrol", self.go_round, INTERVAL)

    def _signatures(self, paths: list[Path]) -> list[Signature]:
        try:
            return self._thread.run(lambda: [signature(path) for path in paths])
        except OSError as error:
            raise disk.failure(error) from error

    def go_round(self) -> None:
        found = self._signatures([self._root / name for name in _STATE_FILES])
        self._lost_state = [
            name
            for name, (_, _, inode) in zip(_STATE_FILES, found, strict=True)
            if inode != self._state_inodes[name]
        ]
        self._look_at_reports()
        files = list(self._catalog)
        before = [file.signature for file in files]
        found = self._signatures([self._root / file.path for file in files])
        for file, known, seen in zip(files, before, found, strict=True):
            if file.signature != known or seen == known:
                continue  # The bus itself has just written or inspected it, or it is unchanged.
            if not known and seen[0] == file.contents.bytes and not file.contents.damage:
                file.signature = seen
            else:
                with suppress(NewerFormatError):
                    self.examine(file, only_if_touched=True)

    def _look_at_reports(self) -> None:
        made = list(self._reports.made)
        paths = [self._reports.path(*key) for key in made]
        found = dict(zip(paths, self._signatures(paths), strict=True))
        for key, path in zip(made, paths, strict=True):
            if found[path] != self._seen_reports.get(path):
                self._reports.examine(*key)
        self._seen_reports = found

    def examine(self, file: File, *, only_if_touched: bool = False) -> None:
        """Reads the whole file, and marks it or takes its mark away."""
        catalog = self._catalog
        with catalog.pins.reading([file]):
            unchanged = only_if_touched and file.signature and not catalog.was_touched(file)
            sound = not (file.removed or unchanged) and catalog.inspect(file, Depth.ROWS)
        if sound and file.contents.damage:
            with catalog.pins.writing(file):
                if file.contents.damage and not file.removed:
                    self._clear(file)

    def _clear(self, file: File) -> None:
        path, held = self._root / file.path, file.contents
        file.signature = None
        try:
            if not held.sha256:
                # Rows that were never recorded have since gone from the journal to another file.
                statement = SQL["drop_later_rows"].format(last=held.last_seq)
                self._thread.run(duckfile.run, path, statement, write=True)
            self._thread.run(disk.sync, path)
            self._thread.run(disk.sync, path.parent)
            found = signature(path)
        except FILE_ERRORS as error:
            raise disk.failure(error) from error
        self._catalog.record(file, replace(held, bytes=found[0], damage=None))
        file.signature = found

    def verify(self, paths: list[str]) -> Verified:
        """Reads these files and reports, or all of them."""
        wanted = set(paths)
        files = [file for file in self._catalog if not wanted or file.path in wanted]
        made = [key for key in self._reports.made if not wanted or report_path(*key) in wanted]
        for file in files:
            self.examine(file)
        for key in made:
            self._reports.examine(*key)
        return Verified(len(files) + len(made), self.damaged())

    def damaged(self) -> list[Damage]:
        files = ((file.path, file.contents) for file in self._catalog)
        return [
            *(Damage(path, c.damage, c.sha256, c.count) for path, c in files if c.damage),
            *(
                Damage(report_path(*key), cause, self._reports.made[key].sha256)
                for key, cause in self._reports.damaged.items()
            ),
        ]

    def notices(self) -> Iterator[Notice]:
        if self.chore.failure:
            yield Notice("patrol_failing", f"Files cannot be checked: {self.chore.failure}")
        for name in self._lost_state:
            yield Notice(
                "state_damaged",
                f"{name} was deleted or replaced under the running bus. Run `bus rotate`, "
                "which moves all messages to files. Then stop the bus, and run `bus verify`.",
                blocking=True,
            )
        for damage in self.damaged():
            yield Notice(
                "file_damaged", f"{damage.path} is damaged: {damage.cause}. See `bus repair`."
            )

    def close(self) -> None:
        self.chore.stop()
        self._thread.close()
