"""Following the log page by page. No I/O."""

import logging
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, TypeVar, Unpack

from bus_core import wire
from bus_core.client.calls import listed, tag_pairs
from bus_core.client.protocol import Answer, Call
from bus_core.message import Message

if TYPE_CHECKING:
    import pyarrow as pa

M = TypeVar("M", bound=Message)
logger = logging.getLogger("bus_core")
PAGE = 20_000
LONG_POLL = 25


class Page(NamedTuple):
    body: bytes
    cursor: str
    gap: bool
    """Whether matching messages were removed before they could be read."""
    rows: int
    ended: bool
    """Whether the read has reached its `until`."""

    def arrow(self) -> "pa.RecordBatch":
        return to_batch(self.body)

    def messages(self) -> list[Message]:
        return to_messages(self.arrow(), Message) if self.rows else []


def to_batch(body: bytes) -> "pa.RecordBatch":
    import pyarrow as pa  # noqa: PLC0415

    return pa.ipc.open_stream(body).read_next_batch()


def to_messages(batch: "pa.RecordBatch", kind: type[M], *more: Iterable[object]) -> list[M]:
    from bus_core.wire.columns import values  # noqa: PLC0415

    return list(map(kind, *map(values, batch.columns), *more))


def place(given: str | datetime | None) -> str | None:
    return given.isoformat() if isinstance(given, datetime) else given


def _parse_page(answer: Answer) -> Page:
    headers = answer.headers
    gap, ended = headers["bus-gap"] == "true", headers["bus-ended"] == "true"
    return Page(answer.body, headers["bus-cursor"], gap, int(headers["bus-count"]), ended)


def page(
    patterns: str | Iterable[str] = "*",
    *,
    start: str | datetime = "earliest",
    until: str | datetime | None = None,
    tags: Mapping[str, str] | None = None,
    key: str | None = None,
    limit: int = PAGE,
    wait: float = 0,
    form: str = wire.ARROW,
    exact: bool = False,
) -> Call[Page]:
    """One read or long-poll. `form` is the media type of the page's body."""
    query = {
        "topic": listed(patterns),
        "from": place(start),
        "until": place(until),
        "tag": tag_pairs(tags),
        "key": key,
        "limit": limit,
        "wait": wait or None,
        "payload": "base64" if exact else None,
    }
    return Call("GET", "/v1/messages", _parse_page, query, headers={"Accept": form}, wait=wait)


def _warn_of_gap() -> None:
    logger.warning("Some messages were removed before they could be read.")


class ReadOptions(TypedDict, total=False):
    start: str | datetime
    """Any form of the API's `from`. The default is `earliest`."""
    until: str | datetime | None
    tags: Mapping[str, str] | None
    key: str | None
    follow: bool
    """Whether to wait for more at the end of the log, which is the default."""
    limit: int | None
    """End after this many messages."""
    timeout: float | None
    """End when no message has come for this many seconds."""
    on_gap: Callable[[], None]
    """Called when messages were removed before they could be read. The default logs a warning."""
    form: str
    exact: bool


class Follower:
    """Says which page to ask for next. The first does not wait, so `now` is fixed at once."""

    def __init__(self, patterns: str | Iterable[str], **options: Unpack[ReadOptions]) -> None:
        query: dict[str, Any] = dict(options)
        self._follow: bool = query.pop("follow", True)
        self._left: int | None = query.pop("limit", None)
        self._timeout: float | None = query.pop("timeout", None)
        self._on_gap: Callable[[], None] = query.pop("on_gap", _warn_of_gap)
        self._quiet = 0.0
        self._call = page(patterns, limit=min(PAGE, self._left or PAGE), **query)
        self.call: Call[Page] | None = self._call if self._left != 0 else None

    def advance(self, got: Page) -> Page:
        call = self._call
        if got.gap:
            self._on_gap()
        if self._left is not None:
            self._left -= got.rows
            call.query["limit"] = min(PAGE, self._left)
        self._quiet = 0 if got.rows else self._quiet + call.wait
        patience = LONG_POLL if self._timeout is None else self._timeout - self._quiet
        if got.ended or self._left == 0 or not (got.rows or (self._follow and patience > 0)):
            self.call = None
        call.wait = min(patience, LONG_POLL) if self._follow else 0
        call.patient = self._follow and self._timeout is None
        call.query |= {"from": got.cursor, "wait": call.wait or None}
        return got
