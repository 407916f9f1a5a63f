"""Turns what a program passes to `publish` into a draft. No I/O."""

import time
from datetime import datetime

import msgspec

from bus_core import wire
from bus_core.message import Draft

_to_json = msgspec.json.Encoder().encode
TEXT = "text/plain; charset=utf-8"


def make_draft(
    topic: str,
    payload: object,
    key: str | None,
    id: str | None,
    tags: dict[str, str] | None,
    event_time: int | str | datetime | None,
    content_type: str | None,
) -> Draft:
    """Bytes go as they are, a string as UTF-8 text, and anything else as JSON."""
    if type(payload) is not bytes:
        if isinstance(payload, bytes | bytearray | memoryview):
            payload = bytes(payload)
        elif isinstance(payload, str):
            payload, content_type = payload.encode(), content_type or TEXT
        else:
            payload, content_type = _to_json(payload), content_type or wire.JSON
    if event_time is not None and not isinstance(event_time, str):
        event_time = event_time.isoformat() if isinstance(event_time, datetime) else int(event_time)
    return Draft(topic, key, id, tags, event_time, time.time_ns(), content_type, payload)
