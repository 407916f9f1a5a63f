"""CloudEvents 1.0 as drafts."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
import pyarrow as pa
from msgspec import Raw, Struct

from bus_core import wire
from bus_core.errors import InvalidMessageError
from bus_core.message import Draft
from bus_core.wire.columns import drafts_to_arrow
from bus_core.wire.rules import check_batch
from bus_core.wire.texts import JsonValues


class CloudEvent(Struct):
    """A CloudEvent in JSON. Any further attribute becomes a tag."""

    specversion: Literal["1.0"]
    type: str
    source: str
    id: str
    time: str | None = None
    datacontenttype: str | None = None
    data: Any = None
    data_base64: bytes | None = None


_REQUIRED = [field.name for field in msgspec.structs.fields(CloudEvent) if field.required]
_ATTRIBUTE_OF = {"topic": "type", "event_time": "time", "content_type": "datacontenttype"}
_NOT_TAGS = {"id", *_ATTRIBUTE_OF.values()}
_EVENTS = JsonValues(dict[str, Raw])
_attribute = msgspec.json.Decoder(str | bool | int | None).decode
_base64 = msgspec.json.Decoder(bytes | None).decode
_string = msgspec.json.Decoder(str).decode


def _draft(attributes: Mapping[str, str], payload: bytes, position: int) -> Draft:
    for name in _REQUIRED:
        if not attributes.get(name):
            raise InvalidMessageError.at(position, name, "a CloudEvent needs this attribute")
    if attributes["specversion"] != "1.0":
        raise InvalidMessageError.at(position, "specversion", "only CloudEvents 1.0 is taken")
    # With no space left in the source, no two pairs of source and id give the same text.
    source = attributes["source"].replace("%", "%25").replace(" ", "%20")
    return Draft(
        attributes["type"],
        key=attributes.get("partitionkey"),
        id=f"{source} {attributes['id']}",
        tags={name: value for name, value in attributes.items() if name not in _NOT_TAGS},
        event_time=attributes.get("time"),
        content_type=attributes.get("datacontenttype"),
        payload=payload,
    )


def _from_json(members: dict[str, Raw], position: int) -> Draft:
    data, encoded = members.pop("data", None), members.pop("data_base64", b"null")
    attributes, name = {}, "data_base64"
    try:
        payload = _base64(encoded)
        for name, raw in members.items():
            if (value := _attribute(raw)) is not None:
                attributes[name] = value if isinstance(value, str) else str(value).lower()
        name = "data"
        if payload is None and data is not None:
            payload = bytes(data)
            content_type = attributes.setdefault("datacontenttype", wire.JSON)
            if payload.startswith(b'"') and not wire.is_json(content_type):
                payload = _string(payload).encode()
        elif data is not None and bytes(data) != b"null":
            raise InvalidMessageError.at(position, name, "give `data` or `data_base64`, not both")
    except msgspec.DecodeError as error:
        raise InvalidMessageError.at(position, name, str(error)) from None
    return _draft(attributes, payload or b"", position)


def _checked(drafts: list[Draft], max_message_size: int) -> pa.RecordBatch:
    """A fault is named by the attribute that the sender wrote."""
    try:
        check_batch(batch := drafts_to_arrow(drafts), max_message_size)
    except InvalidMessageError as error:
        name = _ATTRIBUTE_OF.get(error.field or "", error.field)
        detail = error.detail.replace(f"`{error.field}`", f"`{name}`", 1)
        raise InvalidMessageError(detail, error.position, name) from None
    return batch


def decode_structured(body: bytes, max_message_size: int) -> pa.RecordBatch:
    """Structured mode, or batch mode."""
    drafts = [
        _from_json(members, position) for position, members in enumerate(_EVENTS.decode(body))
    ]
    return _checked(drafts, max_message_size)


def decode_binary(
    attributes: Mapping[str, str], body: bytes, max_message_size: int
) -> pa.RecordBatch:
    return _checked([_draft(attributes, body, 0)], max_message_size)
