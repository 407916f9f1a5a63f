"""The API as calls that any client can send. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from operator import attrgetter
from types import NoneType
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote

import msgspec

from bus_core import codec, wire
from bus_core.bodies import (
    BatchPublished,
    Erase,
    Erased,
    FileInfo,
    FileList,
    FileState,
    Prune,
    Pruned,
    Published,
    Rotate,
    Status,
    TopicList,
)
from bus_core.client.drafts import make_draft
from bus_core.client.protocol import Answer, Call, json_call
from bus_core.errors import InvalidMessageError, LimitReachedError
from bus_core.message import Draft
from bus_core.reports.bodies import ReportInfo, ReportList, RollupInfo, RollupList
from bus_core.subscriptions.bodies import SubscriptionInfo, SubscriptionList

if TYPE_CHECKING:
    import pyarrow as pa

SLOW = 3600
"""Seconds allowed for work that grows with the data, such as rotating or erasing."""


def listed(patterns: str | Iterable[str]) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def tag_pairs(tags: Mapping[str, str] | None) -> list[str]:
    if not all(isinstance(text, str) for pair in (tags or {}).items() for text in pair):
        raise ValueError("A tag's name and value must be strings.")
    if any(":" in name for name in tags or ()):
        raise ValueError("A tag whose name holds a colon cannot be written as name:value.")
    return [f"{name}:{value}" for name, value in (tags or {}).items()]


def publish(
    topic: str,
    payload: object = b"",
    *,
    key: str | None = None,
    id: str | None = None,
    tags: dict[str, str] | None = None,
    event_time: int | str | datetime | None = None,
    content_type: str | None = None,
    expect_topic_seq: int | None = None,
) -> Call[Published]:
    """Publishes one message, and returns when it is on disk.

    Bytes go as they are, a string as UTF-8 text, and anything else as JSON.
    """
    if content_type and not (content_type.isascii() and content_type.isprintable()):
        raise InvalidMessageError.at(0, "content_type", "only in a batch may it be more than ASCII")
    draft = make_draft(topic, payload, key, id, tags, event_time, content_type)
    call = json_call(
        "POST",
        "/v1/topics",
        Published,
        topic=topic,
        key=key,
        id=id,
        tag=tag_pairs(tags),
        event_time=draft.event_time,
        transmit_time=draft.transmit_time,
        expect_topic_seq=expect_topic_seq,
    )
    call.body, call.numbered = draft.payload, True
    call.headers = {"Content-Type": draft.content_type} if draft.content_type else {}
    return call


def publish_encoded(body: bytes, content_type: str) -> Call[BatchPublished]:
    """Publishes a batch that is already JSON, NDJSON, MessagePack or Arrow."""
    call = json_call("POST", "/v1/messages", BatchPublished)
    call.body, call.headers, call.numbered = body, {"Content-Type": content_type}, True
    return call


def publish_batch(drafts: "Sequence[Draft] | pa.RecordBatch | pa.Table") -> Call[BatchPublished]:
    """Publishes drafts, or Arrow rows with the file's column names: all of them, or none."""
    if isinstance(drafts, Sequence):
        return publish_encoded(msgspec.msgpack.encode(drafts), wire.MSGPACK)
    from bus_core.wire import arrow  # noqa: PLC0415

    return publish_encoded(arrow.encode(drafts), wire.ARROW)


def status() -> Call[Status]:
    return json_call("GET", "/v1/status", Status)


def topics(
    patterns: str | Iterable[str] = "*", *, after: str = "", limit: int = 1000
) -> Call[TopicList]:
    """One page of topics. Pass its `next` as `after` for the following one."""
    return json_call(
        "GET", "/v1/topics", TopicList, topic=listed(patterns), after=after, limit=limit
    )


def files(
    patterns: str | Iterable[str] = "*",
    *,
    store: str | None = None,
    state: FileState | None = None,
    first_day: date | None = None,
    last_day: date | None = None,
) -> Call[list[FileInfo]]:
    """The files that hold matching topics."""
    call = json_call("GET", "/v1/files", FileList, topic=listed(patterns), store=store, state=state)
    call.query |= {"from": first_day, "until": last_day}
    return call.then(attrgetter("files"))


def rotate(day: date | Literal["finished"] | str | None = None) -> Call[list[FileInfo]]:
    """Seals the files up to a day that is over or, with no day, all that is acknowledged."""
    body = Rotate(None if day is None else str(day))
    return json_call("POST", "/v1/rotate", FileList, body, SLOW).then(attrgetter("files"))


def erase(
    patterns: str | Iterable[str] = (),
    *,
    key: str | None = None,
    tags: dict[str, str] | None = None,
    dry_run: bool = False,
) -> Call[Erased]:
    """Erases the matching messages, and returns when their bytes have left the disk."""
    body = Erase(listed(patterns), key, tags or {}, dry_run)
    return json_call("POST", "/v1/erase", Erased, body, SLOW)


def prune(
    store: str | None = None, before: str | None = None, *, dry_run: bool = False
) -> Call[Pruned]:
    """Applies retention now, or drops a store's messages from before a time or an age."""
    return json_call("POST", "/v1/prune", Pruned, Prune(store, before, dry_run), SLOW)


def _query_result(answer: Answer) -> "pa.Table":
    import pyarrow as pa  # noqa: PLC0415

    table = pa.ipc.open_stream(answer.body).read_all()
    if answer.headers.get("bus-truncated") == "true":
        raise LimitReachedError(
            f"The result was cut after {len(table)} rows. Narrow the query, page it with LIMIT and "
            "OFFSET, or raise sql_max_rows or sql_memory."
        )
    return table


def sql(query: str) -> "Call[pa.Table]":
    """Runs one read-only query. A result that the server had to cut raises LimitReachedError."""
    headers = {"Content-Type": wire.JSON, "Accept": wire.ARROW}
    body = codec.to_json({"sql": query})
    return Call("POST", "/v1/sql", _query_result, body=body, headers=headers, wait=SLOW)


def subscriptions() -> Call[list[SubscriptionInfo]]:
    call = json_call("GET", "/v1/subscriptions", SubscriptionList)
    return call.then(attrgetter("subscriptions"))


def _report_path(name: str, day: date | str) -> str:
    return f"/v1/reports/{quote(name, safe='')}/{quote(str(day), safe='')}"


def reports() -> Call[list[ReportInfo]]:
    return json_call("GET", "/v1/reports", ReportList).then(attrgetter("reports"))


def report(name: str, day: date | str) -> "Call[pa.Table]":
    """One day of a report."""
    import pyarrow as pa  # noqa: PLC0415
    import pyarrow.parquet as pq  # noqa: PLC0415

    return Call(
        "GET", _report_path(name, day), lambda got: pq.read_table(pa.BufferReader(got.body))
    )


def put_report(
    name: str,
    day: date | str,
    parquet: bytes,
    *,
    inputs: str | None = None,
    code: str | None = None,
    force: bool = False,
) -> Call[ReportInfo]:
    """Replaces one day of a report."""
    call = json_call(
        "PUT", _report_path(name, day), ReportInfo, inputs=inputs, code=code, force=force
    )
    call.body, call.headers = parquet, {"Content-Type": wire.PARQUET}
    return call


def delete_report(name: str, day: date | str) -> Call[None]:
    return json_call("DELETE", _report_path(name, day), NoneType)


def declare_rollups(rollups: Iterable[RollupInfo]) -> Call[RollupList]:
    """Tells the server all the rollups that there are, so that it knows what is pending."""
    return json_call("PUT", "/v1/rollups", RollupList, RollupList(list(rollups)))
