"""Reading and long-polling."""

from typing import Annotated, Literal

from flask import Response, request
from msgspec import Meta, Struct, field

from bus_core import wire
from bus_core.bus import Bus
from bus_core.log.filter import Filter, parse_tags
from bus_core.log.pages import Page, Read
from bus_core.patterns import Patterns
from bus_core.units import Duration, Size
from bus_core.wire.encode import JsonPage, encode_page

from ..incoming import accepted
from ..outgoing import as_download, reply
from ..routes import route

MAX_WAIT = 300
MAX_PAGE_MESSAGES = 100_000
MAX_PAGE_BYTES = 64 << 20
PAGE_FORMATS: dict[str, object] = dict.fromkeys(wire.FORMATS, bytes) | {wire.JSON: JsonPage}


class PageQuery(Struct, kw_only=True):
    """A larger `limit` or `max_bytes` than the server's gives a shorter page, not an error."""

    limit: Annotated[int, Meta(ge=1)] = 1000
    max_bytes: Size = Size(8 << 20)
    wait: Duration = Duration(0)
    payload: Literal["base64"] | None = None

    def __post_init__(self) -> None:
        if self.wait > MAX_WAIT:
            raise ValueError(f"`wait` is at most {MAX_WAIT} seconds; poll again to wait longer")
        self.limit = min(self.limit, MAX_PAGE_MESSAGES)
        self.max_bytes = min(self.max_bytes, Size(MAX_PAGE_BYTES))


class ReadQuery(PageQuery, kw_only=True):
    topic: list[str] = []
    tag: list[str] = []
    key: str | None = None
    start: str = field(name="from", default="earliest")
    until: str | None = None

    def read(self) -> Read:
        wanted = Filter(Patterns.parse(self.topic or ["*"]), parse_tags(self.tag), self.key)
        return Read(wanted, self.start, self.until, self.limit, self.max_bytes, self.wait)


@route("GET", "/v1/messages", "read", gives=PAGE_FORMATS)
def read_messages(bus: Bus, query: ReadQuery) -> Response:
    """Reads messages in order. With `wait`, it waits for one if there is none yet."""
    form, exact = accepted(request.environ, wire.FORMATS), query.payload == "base64"
    page = bus.log.pages.read(query.read())
    cursor = str(page.cursor)

    def encode(page: Page) -> bytes:
        return encode_page(page.batch, form, cursor, gap=page.gap, exact=exact)

    headers = [
        ("Bus-Cursor", cursor),
        ("Bus-Gap", str(page.gap).lower()),
        ("Bus-Count", str(len(page.batch))),
        ("Bus-Ended", str(page.ended).lower()),
        ("Cache-Control", "no-store"),
    ]
    return reply(page.encoded((form, exact), encode), form, headers)


@route("GET", "/v1/messages/<seq>", "read", gives={wire.BYTES: bytes})
def read_payload(bus: Bus, seq: Annotated[int, Meta(ge=1, le=2**63 - 1)]) -> Response:
    """Downloads one message's exact payload."""
    payload = bus.log.message(seq)["payload"][0].as_py()
    return reply(payload, wire.BYTES, as_download(f"message-{seq}"))
