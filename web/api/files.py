"""The stores' files, and rotation."""

from datetime import date

from flask import Response
from msgspec import Struct, field

from bus_core import wire
from bus_core.access.caller import Caller
from bus_core.bodies import FileList, FileState, Rotate
from bus_core.bus import Bus
from bus_core.errors import ConflictError, InvalidRequestError
from bus_core.log.catalog import File
from bus_core.log.inspection import Depth
from bus_core.patterns import Patterns

from .. import sight
from ..outgoing import download
from ..routes import route


class FilesQuery(Struct):
    """`from` and `until` are days, both included."""

    topic: list[str] = []
    store: str | None = None
    state: FileState | None = None
    day: date | None = None
    first_day: date | None = field(name="from", default=None)
    last_day: date | None = field(name="until", default=None)

    def chooses(self, file: File) -> bool:
        return (
            self.store in (None, file.store.name)
            and self.state in (None, file.state)
            and self.day in (None, file.day)
            and (self.first_day or date.min) <= file.day <= (self.last_day or date.max)
        )


@route("GET", "/v1/files", "read")
def list_files(bus: Bus, caller: Caller, query: FilesQuery) -> FileList:
    """Lists the files that hold matching topics, by day, store and seq."""
    files = sight.files(bus, caller, Patterns.parse(query.topic or ["*"]), query.chooses)
    return FileList([bus.log.catalog.info(file) for file in files])


@route("GET", "/v1/files/<file_id>", "read", gives={wire.BYTES: bytes})
def download_file(bus: Bus, caller: Caller, file_id: int) -> Response:
    """Downloads a sealed file."""
    catalog, file = bus.log.catalog, sight.whole_file(bus, caller, file_id)
    catalog.check(file)
    if file.state != "sealed":
        raise ConflictError(f"File {file_id} is still being written. Rotate to seal it.")
    with catalog.pins.reading([file]):
        bus.log.file(file_id)  # It may have gone while this waited.
        catalog.confirm(file, Depth.BYTES)
        return download(
            catalog.root / file.path, file.path.removeprefix("stores/").replace("/", ".")
        )


@route("POST", "/v1/rotate", "pipeline")
def rotate(bus: Bus, body: Rotate) -> FileList:
    """Seals files, and lists those that this call sealed. It can be repeated."""
    if body.day is None or body.day == "finished":
        return FileList(bus.log.rotate("finished" if body.day else None))
    try:
        day = date.fromisoformat(body.day)
    except ValueError as error:
        raise InvalidRequestError(f"{body.day!r} is not a day: {error}.") from None
    return FileList(bus.log.rotate(day))
