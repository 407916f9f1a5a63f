"""One body as many messages: its lines, or its JSON values."""

from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from bus_core import wire
from bus_core.errors import InvalidRequestError, TooLargeError
from bus_core.message import Draft
from bus_core.schema import DRAFTS
from bus_core.wire import rules, texts
from bus_core.wire.columns import binary, drafts_to_arrow

Split = Literal["lines", "array"]
_COPIES_PER_REQUEST_BYTE = 4


class _Object(msgspec.Struct, gc=False):
    """Any JSON object, with nothing kept of it."""


_VALUES, _OBJECTS = texts.JsonValues(msgspec.Raw), texts.JsonValues(_Object)


def _json_values(body: bytes) -> list[msgspec.Raw]:
    if not texts.is_array(texts.as_text(body)):
        _OBJECTS.decode(body)
    return _VALUES.decode(body)


def split(whole: Draft, how: Split, max_message_size: int, max_request_size: int) -> pa.RecordBatch:
    """Valid drafts that differ from `whole` in their payloads."""
    if whole.id is not None:
        raise InvalidRequestError(
            "With `split`, one `id` would make duplicates of all but the first message. "
            "Give `producer` and `batch` to make a retry safe."
        )
    each_is_json = how == "array" or wire.media_type(whole.content_type) == wire.NDJSON
    content_type = wire.JSON if each_is_json else whole.content_type
    rules.check(shared := replace(whole, content_type=content_type, payload=b""), max_message_size)
    payloads = binary(texts.lines(whole.payload) if how == "lines" else _json_values(whole.payload))
    one = drafts_to_arrow([shared]).drop_columns("payload")
    most = min(_COPIES_PER_REQUEST_BYTE * max_request_size, rules.MAX_BATCH_BYTES)
    if one.nbytes * len(payloads) > most:
        raise TooLargeError(
            f"{len(payloads)} copies of this topic, key and tags are too large. Send it in parts."
        )
    copies = one.take(np.zeros(len(payloads), np.int32))
    drafts = pa.RecordBatch.from_arrays([*copies.columns, payloads], schema=DRAFTS)
    if len(whole.payload) > max_message_size:
        rules.check_batch(drafts, max_message_size)
    return drafts
