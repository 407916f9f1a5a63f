"""Whole messages as lines of JSON, with every payload's exact bytes. No I/O."""

import re

import msgspec
import pyarrow as pa

from bus_core import wire
from bus_core.message import Draft
from bus_core.times import Time
from bus_core.wire.columns import values
from bus_core.wire.decode import JsonDraft
from bus_core.wire.encode import json_messages


class _Exported(JsonDraft, gc=False):
    """The server's own fields are read and dropped."""

    topic: str = ""
    seq: int | None = None
    topic_seq: int | None = None
    receive_time: int | str | None = None
    size: int | None = None
    receipt: str | None = None
    attempt: int | None = None


_decode = msgspec.json.Decoder(_Exported).decode
_encode_lines = msgspec.json.Encoder().encode_lines


def export_lines(batch: pa.RecordBatch, escaped: re.Pattern[str]) -> bytes:
    """JSON goes as `text` where `data` would change a byte, or holds what is to be `escaped`."""
    messages = json_messages(batch)
    for message, payload in zip(messages, values(batch["payload"]), strict=True):
        if message.data is None:
            continue
        plain = payload.isascii() and b"\x7f" not in payload
        if bytes(message.data) != payload or (not plain and escaped.search(payload.decode())):
            message.data, message.text = None, payload.decode()
    return _encode_lines(messages)


def envelope_draft(record: bytes, topic: str | None) -> Draft:
    """`topic` replaces the record's own. Raises ValueError."""
    try:
        each = _decode(record)
    except msgspec.ValidationError as error:
        raise ValueError(f"it is not a message as `bus export` writes them: {error}") from None
    if bool(each.data) + (each.text is not None) + (each.base64 is not None) > 1:
        raise ValueError("give only one of `data`, `text` and `base64`")
    return Draft(
        topic or each.topic,
        each.key,
        each.id,
        each.tags,
        None if each.event_time is None else Time.parse(each.event_time),
        None if each.transmit_time is None else Time.parse(each.transmit_time),
        each.content_type or (wire.JSON if each.data else None),
        bytes(each.data) or each.base64 or (each.text or "").encode(),
    )
