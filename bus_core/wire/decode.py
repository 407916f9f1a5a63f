"""A published batch, in any format, as Arrow."""

import codecs
import re

import msgspec
import pyarrow as pa
from msgspec import Raw

from bus_core import wire
from bus_core.errors import InvalidMessageError, InvalidRequestError
from bus_core.message import Draft, Envelope
from bus_core.wire import arrow
from bus_core.wire.columns import binary, drafts_to_arrow, to_arrow
from bus_core.wire.rules import check_batch, check_count


class JsonDraft(Envelope, gc=False):
    """A message to publish. Its payload is one of `data` (any JSON value), `text` or `base64`."""

    data: Raw = Raw()
    text: str | None = None
    base64: bytes | None = None


_JSON_ARRAY = msgspec.json.Decoder(list[JsonDraft])
_JSON_LINES = msgspec.json.Decoder(JsonDraft)
_MSGPACK = msgspec.msgpack.Decoder(list[Draft])
_STARTS_ARRAY = re.compile(rb"\s*\[")
_PATH = re.compile(r"(.*) - at (?:`key` in )?`\$\[(\d+)\](?:\.(\w+))?.*", re.DOTALL)
_NAMED_FIELD = re.compile(r"field `(.*)`", re.DOTALL)
_BYTE = re.compile(r"\(byte (\d+)\)")


def decode_batch(body: bytes, content_type: str | None, max_message_size: int) -> pa.RecordBatch:
    """Valid drafts. Senders mislabel JSON, so that is what any other content type means."""
    try:
        match wire.media_type(content_type):
            case wire.ARROW:
                drafts = arrow.decode_drafts(body)
            case wire.MSGPACK:
                drafts = drafts_to_arrow(_MSGPACK.decode(body))
            case _:
                drafts = _from_json(body := body.removeprefix(codecs.BOM_UTF8))
    except msgspec.ValidationError as error:
        raise _wrong_message(error) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise unreadable(error, body) from None
    check_batch(drafts, max_message_size)
    return drafts


def _from_json(body: bytes) -> pa.RecordBatch:
    if not body.isascii():
        body.decode()  # msgspec passes over `data` without checking that it is UTF-8.
    drafts = (
        _JSON_ARRAY.decode(body) if _STARTS_ARRAY.match(body) else _JSON_LINES.decode_lines(body)
    )
    check_count(len(drafts))
    payloads = [
        draft.data if draft.text is None and draft.base64 is None else _payload(draft, position)
        for position, draft in enumerate(drafts)
    ]
    content_types = [d.content_type or (wire.JSON if d.data else None) for d in drafts]
    return to_arrow(drafts, content_types, binary(payloads))


def _payload(draft: JsonDraft, position: int) -> bytes:
    if draft.data or (draft.text is not None and draft.base64 is not None):
        field = "base64" if draft.text is None else "text"
        raise InvalidMessageError.at(
            position, field, "give only one of `data`, `text` and `base64`"
        )
    return draft.base64 or b"" if draft.text is None else draft.text.encode()


def _wrong_message(error: msgspec.ValidationError) -> InvalidMessageError | InvalidRequestError:
    if not (found := _PATH.fullmatch(str(error))):
        return InvalidRequestError(f"The body is not a batch of messages: {error}.")
    cause, position, field = found.groups()
    named = _NAMED_FIELD.search(cause)
    return InvalidMessageError.at(int(position), field or (named[1] if named else None), cause)


def unreadable(error: Exception, body: bytes) -> InvalidRequestError:
    """A syntax error, with its line."""
    cause, offset = str(error), None
    if isinstance(error, RecursionError):
        cause = "it is nested too deeply"
    elif isinstance(error, UnicodeDecodeError):
        cause, offset = "it is not UTF-8", error.start
    elif cause.startswith("JSON") and (found := _BYTE.search(cause)):
        offset = int(found[1])
    line = body.count(b"\n", 0, offset) + 1
    where = "" if offset is None else f" at line {line}"
    return InvalidRequestError(f"The body cannot be read{where}: {cause}. Nothing was stored.")
