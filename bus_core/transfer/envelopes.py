"""Whole messages as lines of JSON, with every payload's exact bytes. No I/O."""

import re

import msgspec
import pyarrow as pa

from bus_core import wire
from bus_core.message import Draft
from bus_core.times import Time
from bus_core.transfer.lines import is_json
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


_SPARE_DEPTH = 200
_LONG_TEXT = 1 << 20
"""At six bytes for each escape, a longer one could make a line that is too long to import."""
_CONTROLS = re.compile(r"[\x00-\x07\x0b\x0e-\x1f]")
_decode = msgspec.json.Decoder(_Exported).decode
_encode_lines = msgspec.json.Encoder().encode_lines


def _survives(data: msgspec.Raw, payload: bytes, escaped: re.Pattern[str]) -> bool:
    if bytes(data) != payload:
        return False
    if (not payload.isascii() or b"\x7f" in payload) and escaped.search(payload.decode()):
        return False
    # The import parses it inside an envelope, and with less of the stack left.
    shallow = len(payload) < 2 * _SPARE_DEPTH
    return shallow or is_json(b"[" * _SPARE_DEPTH + payload + b"]" * _SPARE_DEPTH)


def export_lines(batch: pa.RecordBatch, escaped: re.Pattern[str]) -> bytes:
    """JSON goes as `text` where `data` would change a byte, or holds what is to be `escaped`."""
    messages = json_messages(batch)
    for message, payload in zip(messages, values(batch["payload"]), strict=True):
        if message.data is not None and not _survives(message.data, payload, escaped):
            message.data, message.text = None, payload.decode()
        text = message.text if len(payload) > _LONG_TEXT else None
        if text and (_CONTROLS.search(text) or escaped.search(text)):
            message.text, message.base64 = None, payload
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
        wire.JSON if each.data and not each.content_type else each.content_type,
        bytes(each.data) or each.base64 or (each.text or "").encode(),
    )
