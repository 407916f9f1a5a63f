"""A published batch, in any format, as Arrow."""

import re

import msgspec
import pyarrow as pa
from msgspec import Raw, field

from bus_core import wire
from bus_core.errors import InvalidMessageError
from bus_core.message import Draft, Envelope
from bus_core.wire import arrow, cloudevents
from bus_core.wire.columns import binary, drafts_to_arrow, to_arrow
from bus_core.wire.rules import MAX_BATCH_BYTES, check_batch, check_count
from bus_core.wire.texts import JsonValues, naming_faults


class JsonDraft(Envelope, gc=False):
    """A message to publish. Its payload is one of `data` (any JSON value), `text` or `base64`."""

    data: Raw = field(default_factory=Raw)
    text: str | None = None
    base64: bytes | None = None


_JSON = JsonValues(JsonDraft)
_MSGPACK = msgspec.msgpack.Decoder(list[Draft])
_MSGPACK_LONG_ARRAY = b"\xdd"
_STARTS = {
    wire.JSON: re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]"),
    wire.MSGPACK: re.compile(rb"[\x90-\x9f\xdc\xdd]"),
    wire.ARROW: re.compile(rb"\xff{4}"),
}


def decode_batch(
    body: bytes,
    content_type: str | None,
    max_message_size: int,
    max_request_size: int = MAX_BATCH_BYTES,
) -> pa.RecordBatch:
    """Valid drafts. Senders mislabel bodies, and no two of the formats start alike."""
    label = wire.media_type(content_type)
    if label in (wire.CLOUDEVENT, wire.CLOUDEVENTS):
        return cloudevents.decode_structured(body, max_message_size)
    match next((form for form, start in _STARTS.items() if start.match(body)), label):
        case wire.ARROW:
            drafts = arrow.decode_drafts(body, max_request_size)
        case wire.MSGPACK:
            drafts = _from_msgpack(body)
        case _:
            drafts = _from_json(body)
    check_batch(drafts, max_message_size)
    return drafts


def _from_msgpack(body: bytes) -> pa.RecordBatch:
    if body.startswith(_MSGPACK_LONG_ARRAY):
        check_count(int.from_bytes(body[1:5]))
    with naming_faults(body):
        return drafts_to_arrow(_MSGPACK.decode(body))


def _from_json(body: bytes) -> pa.RecordBatch:
    drafts = _JSON.decode(body)
    payloads = [
        draft.data if draft.text is None and draft.base64 is None else _payload(draft, position)
        for position, draft in enumerate(drafts)
    ]
    content_types = [d.content_type or (wire.JSON if d.data else None) for d in drafts]
    return to_arrow(drafts, content_types, binary(payloads))


def _payload(draft: JsonDraft, position: int) -> bytes:
    if draft.data or (draft.text is not None and draft.base64 is not None):
        name = "base64" if draft.text is None else "text"
        raise InvalidMessageError.at(position, name, "give only one of `data`, `text` and `base64`")
    return draft.base64 or b"" if draft.text is None else draft.text.encode()
