"""One message, and publishing one."""

from base64 import b64encode
from typing import Annotated, Literal, NamedTuple

from flask import Response
from msgspec import Meta, Struct

from bus_core import wire
from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.log.eraser import ORIGIN_TAG
from bus_core.log.recent import as_messages
from bus_core.message import Draft, Message
from bus_core.subscriptions.letters import DEAD, REDRIVEN
from bus_core.times import format_time

from ... import consuming
from .. import payloads
from ..pages import page, render, visible

EDITABLE_BYTES = 256 << 10
Seq = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class ViewQuery(Struct):
    view: payloads.View | None = None


class PublishQuery(Struct):
    topic: str = ""
    resend: Seq | None = None


class Editable(NamedTuple):
    """A payload in the editor. One that is too large for it is sent again as it is: `original`."""

    form: Literal["text", "base64", "original"]
    text: str = ""


def _message(bus: Bus, seq: int) -> Message:
    return as_messages(bus.log.message(seq, visible()))[0]


def _editable(payload: bytes) -> Editable:
    if len(payload) > EDITABLE_BYTES:
        return Editable("original")
    text = payloads.as_text(payload, EDITABLE_BYTES)
    if text is not None and payloads.survives_editing(text):
        return Editable("text", text)
    return Editable("base64", b64encode(payload).decode())


def _draft(message: Message) -> Draft:
    """With no id, which would make it a duplicate. A letter gives its original."""
    topic, tags = message.topic, message.tags
    if topic.startswith((DEAD, REDRIVEN)):
        topic = tags[ORIGIN_TAG]
        tags = {name: value for name, value in tags.items() if not name.startswith("bus.")}
    event_time = None if message.event_ns is None else format_time(message.event_ns)
    return Draft(
        topic, message.key, None, tags, event_time, None, message.content_type, message.payload
    )


@page("/ui/messages/<seq>", "read")
def message(bus: Bus, query: ViewQuery, seq: Seq) -> Response:
    found = _message(bus, seq)
    return render("message.html", message=found, shown=payloads.show(found.payload, query.view))


@page("/ui/messages/<seq>/standings", "consume")
def standings(bus: Bus, caller: Caller, seq: Seq) -> Response:
    bus.log.message(seq, visible())
    found = bus.subscriptions.standings(seq)
    shown = [each for each in found if consuming.may_use(bus, caller, each.subscription)]
    return render("parts/standings.html", standings=shown)


@page("/ui/publish", "read")
def publish(bus: Bus, query: PublishQuery) -> Response:
    draft = Draft(query.topic, content_type=wire.JSON)
    if query.resend:
        draft = _draft(_message(bus, query.resend))
    return render(
        "publish.html", draft=draft, resend=query.resend, payload=_editable(draft.payload)
    )
