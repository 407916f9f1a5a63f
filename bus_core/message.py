"""A message before and after the server has stored it."""

from typing import Any

import msgspec
from msgspec import Struct


class Envelope(Struct, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """What a client sets, besides the payload. Times are nanoseconds or RFC 3339."""

    topic: str
    key: str | None = None
    id: str | None = None
    tags: dict[str, str] | None = None
    event_time: int | str | None = None
    transmit_time: int | str | None = None
    content_type: str | None = None


class Draft(Envelope, gc=False):
    """A message to publish."""

    payload: bytes = b""


class Message(Struct, gc=False):
    """A stored message. Times are nanoseconds since 1970."""

    seq: int
    topic: str
    topic_seq: int
    key: str | None
    id: str | None
    tags: dict[str, str]
    event_ns: int | None
    transmit_ns: int | None
    receive_ns: int
    size: int
    content_type: str | None
    payload: bytes

    @property
    def text(self) -> str:
        return self.payload.decode()

    @property
    def data(self) -> Any:
        """The payload, parsed as JSON."""
        return msgspec.json.decode(self.payload)
