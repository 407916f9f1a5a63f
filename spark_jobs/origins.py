"""Where files come from: a server, or a folder with no server."""

import fcntl
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import duckdb
import msgspec
import pyarrow as pa

import bus_core
from bus_core import disk
from bus_core.bodies import FileInfo
from bus_core.client.endpoint import DEFAULT_URL
from bus_core.errors import FileDamagedError, InvalidRequestError, NotFoundError
from bus_core.log import duckfile

from .options import Options
from .partitions import Part
from .scan import Scanner

_UNREADABLE = (duckdb.Error, duckfile.BusyError, msgspec.DecodeError, OSError)
_KEPT_DOWNLOADS = 4


@dataclass
class Folder:
    name: str
    options: Options

    def files(self, scanner: Scanner) -> list[FileInfo]:
        root = Path(self.name).expanduser().absolute()
        paths = [root] if root.is_file() else sorted(root.rglob("*.duckdb"))
        if not paths:
            raise NotFoundError(f"There is no .duckdb file in {root}.")
        first_day, last_day = self.options.days()
        files: list[FileInfo] = []
        for path in paths:
            try:
                label = duckfile.read_label(path)
                day = date.fromisoformat(label.day)
            except (*_UNREADABLE, ValueError) as error:
                raise FileDamagedError(f"Cannot read {path} as a file of a bus: {error}") from None
            if (first_day or day) <= day <= (last_day or day):
                with scanner.attached(path, str(path)):
                    count, first, last = scanner.extent()
                held = (count, path.stat().st_size, first, last, 0, None)
                files.append(FileInfo(len(files), label.store, day, "sealed", str(path), *held))
        return files

    def read(self, parts: list[Part], scanner: Scanner) -> Iterator[pa.RecordBatch]:
        for part in parts:
            with scanner.attached(Path(part.file.path), part.file.path):
                yield from scanner.part(part)


@dataclass
class Server:
    name: str
    token: str | None = field(repr=False)
    options: Options
    bus_id: str = ""
    store_root: str = ""

    def connect(self) -> bus_core.Client:
        return bus_core.connect(self.name, token=self.token)

    def _sealed(
        self, bus: bus_core.Client, first_day: date | None, last_day: date | None
    ) -> list[FileInfo]:
        files = bus.files(self.options.topics, first_day=first_day, last_day=last_day)
        if damaged := [file.path for file in files if file.state == "damaged"]:
            raise FileDamagedError(f"The file {damaged[0]} of {self.name} is damaged.")
        return [file for file in files if file.state == "sealed"]

    def files(self, _: Scanner) -> list[FileInfo]:
        with self.connect() as bus:
            status = bus.status()
            self.bus_id, self.store_root = status.bus_id, status.store_root
            return self._sealed(bus, *self.options.days())

    def read(self, parts: list[Part], scanner: Scanner) -> Iterator[pa.RecordBatch]:
        """Reads what is left of each part.

        Spark plans a DataFrame once and may run it much later, so the server is asked again what
        has been erased or has expired.
        """
        days = [part.file.day for part in parts]
        present = defaultdict(list)
        with self.connect() as bus:
            for file in self._sealed(bus, min(days), max(days)):
                present[file.store, file.day].append(file)
            for planned in parts:
                files = present[planned.file.store, planned.file.day]
                for part in filter(None, map(planned.within, files)):
                    with ExitStack() as stack:
                        with self._local(bus, part) as path:
                            name = f"{part.file.path} of {self.name}"
                            stack.enter_context(scanner.attached(path, name))
                        yield from scanner.part(part)

    def _is_at(self, path: Path, part: Part) -> bool:
        """One task takes a file's checksum. DuckDB checks the blocks that the others read."""
        try:
            return (
                path.stat().st_size == part.file.bytes
                and duckfile.read_label(path).bus == self.bus_id
                and (not part.opens_file or disk.checksum(path) == part.file.sha256)
            )
        except _UNREADABLE:
            return False

    @contextmanager
    def _local(self, bus: bus_core.Client, part: Part) -> Iterator[Path]:
        """A path that is good for as long as it takes to open it."""
        path = Path(self.store_root, part.file.path)
        # Spark removes these folders when the application ends.
        scratch = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.gettempdir()
        if not self.options.download and self._is_at(path, part):
            yield path
        elif part.whole:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                yield self._download(bus, part.file, Path(folder))
        else:
            # The tasks of one executor share the download of a file that is split.
            shared = Path(scratch, "bus-files")
            shared.mkdir(mode=0o700, exist_ok=True)
            with (shared / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield self._download(bus, part.file, shared)
                by_age = sorted(shared.glob("*.duckdb"), key=lambda path: path.stat().st_mtime_ns)
                for old in by_age[:-_KEPT_DOWNLOADS]:
                    old.unlink()

    def _download(self, bus: bus_core.Client, file: FileInfo, folder: Path) -> Path:
        path, draft = folder / f"{file.sha256}.duckdb", folder / "draft"
        if not path.exists():
            bus.download(file.id, draft)
            if disk.checksum(draft) != file.sha256:
                raise FileDamagedError(
                    f"The file {file.path} of {self.name} is damaged: its checksum is wrong."
                )
            duckfile.read_label(draft)  # Refuses a newer format.
            draft.replace(path)
        return path


def servers(options: Options) -> list[Server]:
    """Executors do not have the driver's environment, so its variables are read here."""
    urls = options.url or (() if options.path else [os.environ.get("BUS_URL") or DEFAULT_URL])
    if len({url.rstrip("/") for url in urls}) < len(urls):
        raise InvalidRequestError("`url` names one bus twice.")
    tokens = options.token or (os.environ.get("BUS_TOKEN"),)
    return [Server(url, tokens[index % len(tokens)], options) for index, url in enumerate(urls)]
