"""Reading and long-polling."""

from typing import Annotated, Literal

from flask import Response, request
from msgspec import Meta, Struct, field

from bus_core import wire
from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.log.filter import Filter, parse_tags
from bus_core.log.pages import Page, Read
from bus_core.patterns import Patterns
from bus_core.units import Duration, Size
from bus_core.wire.encode import JsonPage, encode_page

from ..flight import transfer
from ..incoming import accepted
from ..outgoing import as_download, reply
from ..packing import coded_as, coding_for, pack
from ..routes import route
from ..streams import stream

MAX_WAIT = 300
MAX_PAGE_MESSAGES = 100_000
MAX_PAGE_BYTES = 64 << 20
PAGE_FORMATS: dict[str, object] = dict.fromkeys(wire.FORMATS, bytes) | {wire.JSON: JsonPage}
_READ_FORMATS = (*wire.FORMATS, wire.EVENTS)


class PageQuery(Struct, kw_only=True):
    """A larger `limit` or `max_bytes` than the server's gives a shorter page, not an error."""

    limit: Annotated[int, Meta(ge=1, description="The most messages in a page.")] = 1000
    max_bytes: Size = Size(8 << 20)
    wait: Duration = Duration(0)
    payload: Annotated[
        Literal["base64"] | None, Meta(description="Asks for every payload's exact bytes.")
    ] = None

    def __post_init__(self) -> None:
        if self.wait > MAX_WAIT:
            raise ValueError(f"`wait` is at most {MAX_WAIT} seconds; poll again to wait longer")
        self.limit = min(self.limit, MAX_PAGE_MESSAGES)
        self.max_bytes = min(self.max_bytes, Size(MAX_PAGE_BYTES))


class ReadQuery(PageQuery, kw_only=True):
    topic: Annotated[list[str], Meta(description="Patterns; the default is `*`.")] = []
    tag: Annotated[list[str], Meta(description="`name:value`. All must match.")] = []
    key: str | None = None
    start: Annotated[
        str,
        Meta(
            description="`earliest`, `now`, a cursor, an RFC 3339 time, a duration back from now, "
            "`seq:N`, `topic_seq:N` or `last:N`."
        ),
    ] = field(name="from", default="earliest")
    until: Annotated[str | None, Meta(description="A time or `seq:N`, exclusive.")] = None

    def read(self, caller: Caller) -> Read:
        topics = Patterns.parse(self.topic or ["*"])
        wanted = Filter(topics, parse_tags(self.tag), self.key, caller.narrowing(topics))
        return Read(wanted, self.start, self.until, self.limit, self.max_bytes, self.wait)


@route("GET", "/v1/messages", "read", gives=PAGE_FORMATS | {wire.EVENTS: str})
def read_messages(bus: Bus, caller: Caller, query: ReadQuery) -> Response | None:
    """Reads messages in order. With `wait`, it waits for one if there is none yet.

    As server-sent events the read goes on, and resumes from `Last-Event-ID`.
    """
    environ, read, exact = request.environ, query.read(caller), query.payload == "base64"
    if (form := accepted(environ, _READ_FORMATS)) == wire.EVENTS:
        return stream(bus, read, environ.get("HTTP_LAST_EVENT_ID"), exact=exact)
    page = bus.log.pages.read(read)
    bus.metrics.counters.read += len(page.batch)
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
    body = page.encoded((form, exact), encode)
    transfer(environ).afford(body)
    if coding := coding_for(environ, len(body)):
        body = page.encoded((form, exact, coding), lambda _: pack(body, coding))
        headers += coded_as(coding)
    return reply(body, form, headers)


@route("GET", "/v1/messages/<seq>", "read", gives={wire.BYTES: bytes})
def read_payload(
    bus: Bus, caller: Caller, seq: Annotated[int, Meta(ge=1, le=2**63 - 1)]
) -> Response:
    """Downloads one message's exact payload."""
    payload = bus.log.message(seq, caller.topics("read"))["payload"][0].as_py()
    transfer(request.environ).afford(payload)
    return reply(payload, wire.BYTES, as_download(f"message-{seq}"))
