"""Messages as readers get them."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Raw, Struct

from bus_core import wire
from bus_core.times import format_time
from bus_core.wire import arrow
from bus_core.wire.columns import values


class _Stored(Struct, gc=False, omit_defaults=True):
    seq: int
    topic: str
    topic_seq: int
    receive_time: str | int
    size: int
    key: str | None = None
    id: str | None = None
    tags: dict[str, str] = {}
    event_time: str | int | None = None
    transmit_time: str | int | None = None
    content_type: str | None = None
    receipt: str | None = None
    attempt: int | None = None


class JsonMessage(_Stored, gc=False):
    """A stored message, with one of `data`, `text` and `base64`. Times are RFC 3339.

    `receipt` and `attempt` come with a message from a subscription.
    """

    data: Raw | None = None
    text: str | None = None
    base64: bytes | None = None


class PackedMessage(_Stored, gc=False, omit_defaults=True):
    """A stored message in MessagePack. Times are nanoseconds."""

    payload: bytes | None = None


class JsonPage(Struct, kw_only=True, omit_defaults=True):
    """`gap` says that messages were removed before they could be read."""

    messages: list[JsonMessage]
    cursor: str | None = None
    gap: bool


_COLUMNS = [name.replace("_time", "_ns") for name in _Stored.__struct_fields__]
_json = msgspec.json.Encoder()
_check_json = msgspec.json.Decoder(Raw).decode
_is_json = lru_cache(maxsize=256)(wire.is_json)


def _fields(batch: pa.RecordBatch) -> dict[str, Iterable[Any]]:
    held = dict(zip(batch.schema.names, batch.columns, strict=True))
    return {name: values(held[name]) if name in held else repeat(None) for name in _COLUMNS}


def _set_payload(message: JsonMessage, payload: bytes) -> None:
    try:
        text = payload.decode()
    except UnicodeDecodeError:
        message.base64 = payload
        return
    if _is_json(message.content_type):
        try:
            message.data = _check_json(payload)
        except (msgspec.DecodeError, RecursionError):
            pass
        else:
            if "\n" in text or "\r" in text:
                message.data = Raw(payload.replace(b"\n", b" ").replace(b"\r", b" "))
            return
    message.text = text


def json_messages(batch: pa.RecordBatch, *, exact: bool = False) -> list[JsonMessage]:
    """With `exact`, every payload is base64."""
    if not len(batch):
        return []
    fields = _fields(batch)
    for name in ("receive_ns", "event_ns", "transmit_ns"):
        times = list(fields[name])
        written = {ns: format_time(ns) for ns in set(times) if ns is not None}
        fields[name] = map(written.get, times)
    messages = list(map(JsonMessage, *fields.values()))
    for message, payload in zip(messages, values(batch["payload"]), strict=True):
        if exact:
            message.base64 = payload
        else:
            _set_payload(message, payload)
    return messages


def encode_page(
    batch: pa.RecordBatch, form: str, cursor: str | None, *, gap: bool, exact: bool = False
) -> bytes:
    """NDJSON and Arrow hold the messages alone; the cursor and gap go in headers."""
    if form == wire.ARROW:
        return arrow.encode(batch)
    if form == wire.MSGPACK:
        packed = list(map(PackedMessage, *_fields(batch).values(), values(batch["payload"])))
        page = {"messages": packed, "gap": gap} | ({"cursor": cursor} if cursor else {})
        return msgspec.msgpack.encode(page)
    messages = json_messages(batch, exact=exact)
    if form == wire.NDJSON:
        return _json.encode_lines(messages)
    return _json.encode(JsonPage(messages=messages, cursor=cursor, gap=gap))
