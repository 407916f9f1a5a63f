"""What makes a draft valid. `fault` is the rule; a batch is only searched for a row to show it."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bus_core.errors import InvalidMessageError, TooLargeError
from bus_core.message import Draft
from bus_core.patterns import is_system
from bus_core.schema import Mask, distinct, lengths
from bus_core.units import format_size

MAX_BATCH = 1_000_000
MAX_BATCH_BYTES = 1 << 30
MAX_TAGS = 64
MAX_BYTES = {"topic": 255, "key": 1024, "id": 1024, "content_type": 1024}
MAX_TAG_NAME, MAX_TAG_VALUE = 255, 4096
_NOT_IN_TOPIC = re.compile(r"[\x00-\x1f\x7f-\x9f*?]")


@lru_cache(maxsize=65_536)
def topic_fault(topic: str) -> str | None:
    if not 0 < len(topic.encode()) <= MAX_BYTES["topic"]:
        return f"a topic has 1 to {MAX_BYTES['topic']} bytes"
    if found := _NOT_IN_TOPIC.search(topic):
        return f"a topic may not hold {found[0]!r}"
    if is_system(topic) or topic.startswith("re:"):
        return "a topic may not start with `!` or `re:`"
    return None


def fault(draft: Draft) -> tuple[str, str] | None:
    """The first wrong field, and what is wrong with it."""
    for field, most in MAX_BYTES.items():
        if (value := getattr(draft, field)) and len(value.encode()) > most:
            return field, f"it has more than {most} bytes"
    if cause := topic_fault(draft.topic):
        return "topic", cause
    if draft.id is not None and (not draft.id or "\0" in draft.id):
        return "id", "an id may not be empty or hold a NUL character"
    if len(tags := draft.tags or {}) > MAX_TAGS:
        return "tags", f"there are more than {MAX_TAGS}"
    for name, value in tags.items():
        if not 0 < len(name.encode()) <= MAX_TAG_NAME:
            return "tags", f"a tag's name has 1 to {MAX_TAG_NAME} bytes"
        if len(value.encode()) > MAX_TAG_VALUE:
            return "tags", f"the value of {name!r} has more than {MAX_TAG_VALUE} bytes"
    return None


def check(draft: Draft, max_size: int, position: int = 0) -> None:
    if found := fault(draft):
        raise InvalidMessageError.at(position, *found)
    if len(draft.payload) > max_size:
        cause = (
            f"it has {len(draft.payload)} bytes, and max_message_size is {format_size(max_size)}"
        )
        raise TooLargeError(
            InvalidMessageError.at(position, "payload", cause).detail, position, "payload"
        )


def check_count(count: int) -> None:
    if count > MAX_BATCH:
        raise TooLargeError(f"A batch holds at most {MAX_BATCH} messages. Send it in parts.")


_HARMLESS = bytes(code for code in range(128) if not topic_fault(chr(code)) and chr(code) != ":")
"""A topic of these bytes alone can be wrong only in its length."""


def _bytes(column: pa.Array) -> bytes:
    """All its values, and perhaps others."""
    return bytes(column.buffers()[2] or b"")


def _outside(column: pa.Array, least: int, most: int) -> list[int]:
    """The first row whose length is wrong, if there is one."""
    if column.null_count == len(column):
        return []
    sizes = lengths(column)
    if sizes.max() <= most and (not least or sizes.min() >= least):
        return []
    return _first(((sizes < least) | (sizes > most)) & np.asarray(column.is_valid()))


def _first(wrong: Mask) -> list[int]:
    return [int(wrong.argmax())] if wrong.any() else []


def _wrong_rows(drafts: pa.RecordBatch, max_size: int) -> list[int]:
    """For each rule that is broken, the first row to break it."""
    topics, ids, tags = drafts["topic"], drafts["id"], drafts["tags"]
    rows = _outside(drafts["payload"], 0, max_size)
    for field, most in MAX_BYTES.items():
        rows += _outside(drafts[field], field in ("topic", "id"), most)
    if _bytes(topics).translate(None, _HARMLESS):
        names, codes = distinct(topics)
        faults = [len(name) > MAX_BYTES["topic"] or bool(topic_fault(name)) for name in names]
        rows += _first(np.array(faults, np.bool_)[codes])
    if ids.null_count < len(ids) and b"\0" in _bytes(ids):
        rows += _first(np.asarray(pc.match_substring(ids, "\0").fill_null(False)))
    if tags.null_count < len(tags):
        rows += _outside(tags, 0, MAX_TAGS)
        for entry in _outside(tags.keys, 1, MAX_TAG_NAME) + _outside(tags.items, 0, MAX_TAG_VALUE):
            rows.append(int(tags.offsets.to_numpy().searchsorted(entry, "right")) - 1)
    return rows


def check_batch(drafts: pa.RecordBatch, max_size: int) -> None:
    check_count(len(drafts))
    if rows := _wrong_rows(drafts, max_size):
        position = min(rows)
        [row] = (
            drafts[position : position + 1].drop_columns(["event_ns", "transmit_ns"]).to_pylist()
        )
        check(Draft(**row | {"tags": dict(row["tags"] or ())}), max_size, position)
