"""What an operator can do about a damaged file: put a good copy back, or give it up."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from bus_core import disk
from bus_core.errors import ConflictError, NotFoundError, TooLargeError
from bus_core.log import duckfile
from bus_core.log.catalog import File
from bus_core.log.inspection import FILE_ERRORS, Depth, find_fault
from bus_core.log.log import Log
from bus_core.recovery.bodies import GivenUp
from bus_core.recovery.loss import give_up
from bus_core.recovery.patrol import Patrol
from bus_core.reports.records import report_path
from bus_core.reports.reports import Reports
from bus_core.subscriptions.subscriptions import Subscriptions
from bus_core.threads import Threads

_UPLOADS = "*/*.upload"
_SLACK = 256 << 20
"""How much larger than its record a copy may be, since an active file can hold more."""


class Repairs:
    def __init__(
        self, log: Log, subscriptions: Subscriptions, reports: Reports, patrol: Patrol
    ) -> None:
        self._log = log
        self._catalog = log.catalog
        self._subscriptions = subscriptions
        self._reports = reports
        self._patrol = patrol
        self._thread = Threads(1)
        for folder in ("stores", "reports"):
            for left in (self._catalog.root / folder).glob(_UPLOADS):
                left.unlink()

    def _find(self, path: str) -> File | tuple[str, date]:
        """A caller's path only chooses among the files that are damaged."""
        for file in self._catalog:
            if file.contents.damage and file.path == path:
                return file
        for key in self._reports.damaged:
            if report_path(*key) == path:
                return key
        raise NotFoundError(f"No damaged file has the path {path!r}; `bus repair` lists them.")

    @contextmanager
    def _received(self, chunks: Iterable[bytes], target: Path, most: int) -> Iterator[Path]:
        draft = target.with_name(f"{secrets.token_hex(8)}.upload")
        try:
            self._thread.run(disk.make_folder, target.parent)
            with draft.open("wb") as file:
                for chunk in chunks:
                    if file.tell() + len(chunk) > most:
                        raise TooLargeError("The copy is far larger than the file was.")
                    self._thread.run(file.write, chunk)
            yield draft
        except FILE_ERRORS as error:
            raise disk.failure(error) from error
        finally:
            draft.unlink(missing_ok=True)

    def put_back(self, path: str, chunks: Iterable[bytes]) -> None:
        """The damaged file stays until its copy has been found whole."""
        if isinstance(found := self._find(path), File):
            self._put_file_back(found, chunks)
        else:
            self._put_report_back(found, chunks)

    def _put_file_back(self, file: File, chunks: Iterable[bytes]) -> None:
        catalog, held = self._catalog, file.contents
        target = catalog.root / file.path
        with self._received(chunks, target, held.bytes + _SLACK) as draft:
            _refuse(self._thread.run(find_fault, draft, held, Depth.ROWS, catalog.bus_id))
            with catalog.pins.writing(file):
                if file.contents.damage and not file.removed:
                    self._thread.run(duckfile.forget_wal, target)
                    self._thread.run(disk.replace, draft, target)
        self._patrol.examine(file)

    def _put_report_back(self, key: tuple[str, date], chunks: Iterable[bytes]) -> None:
        reports, target = self._reports, self._reports.path(*key)
        with self._received(chunks, target, 4 * _SLACK) as draft, reports.lock:
            if key in reports.damaged:
                if self._thread.run(disk.checksum, draft) != reports.made[key].sha256:
                    _refuse("its checksum is wrong")
                self._thread.run(disk.replace, draft, target)
        reports.examine(*key)

    def give_up(self, path: str) -> GivenUp:
        self._patrol.verify([path])  # A good copy may be back already.
        if isinstance(found := self._find(path), File):
            return give_up(found, self._log, self._subscriptions)
        self._reports.delete(*found)
        return GivenUp(0, 0)

    def close(self) -> None:
        self._thread.close()


def _refuse(fault: str | None) -> None:
    if fault:
        raise ConflictError(f"That is not a good copy: {fault}. Nothing was changed.")
