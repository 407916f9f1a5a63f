"""Publishing."""

from typing import Annotated

from flask import request
from msgspec import Meta, Struct

from bus_core import wire
from bus_core.bodies import BatchPublished, Published
from bus_core.bus import Bus
from bus_core.errors import InvalidRequestError
from bus_core.log.commit import Publish
from bus_core.log.filter import parse_tags
from bus_core.log.repeats import Outcome
from bus_core.message import Draft
from bus_core.times import Time
from bus_core.wire import rules
from bus_core.wire.decode import JsonDraft, decode_batch

from ..incoming import read_body
from ..routes import route

Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class BatchQuery(Struct, kw_only=True):
    producer: Annotated[str, Meta(min_length=1, max_length=255)] | None = None
    batch: Number | None = None

    def numbered(self) -> tuple[str, int] | None:
        if self.producer is None and self.batch is None:
            return None
        if self.producer is None or self.batch is None:
            raise InvalidRequestError("Give `producer` and `batch` together.")
        return self.producer, self.batch


class MessageQuery(BatchQuery, kw_only=True):
    key: str | None = None
    id: str | None = None
    tag: list[str] = []
    event_time: Time | None = None
    transmit_time: Time | None = None
    expect_topic_seq: Number | None = None


class NamedMessageQuery(MessageQuery, kw_only=True):
    topic: str


def _batch_published(outcome: Outcome) -> BatchPublished:
    return BatchPublished(
        count=outcome.count,
        duplicates=outcome.duplicates,
        first_seq=outcome.seq if outcome.count else None,
        last_seq=outcome.seq + outcome.count - 1 if outcome.count else None,
        receive_time=Time(outcome.receive_ns),
    )


@route("POST", "/v1/topics/<topic:topic>", "publish", takes={"*/*": bytes})
def publish(bus: Bus, query: MessageQuery, topic: str) -> Published:
    """Publishes the body, verbatim, as one message. It is on disk when this answers."""
    environ, tags = request.environ, dict(parse_tags(query.tag))
    if len(tags) < len(query.tag):
        raise InvalidRequestError("A tag is given twice; each name takes one value.")
    draft = Draft(
        topic,
        query.key,
        query.id,
        tags,
        query.event_time,
        query.transmit_time,
        environ.get("CONTENT_TYPE") or None,
        read_body(environ, bus.settings.max_request_size),
    )
    rules.check(draft, bus.settings.max_message_size)
    outcome = bus.log.publish(Publish(draft, query.numbered(), query.expect_topic_seq))
    return Published(outcome.seq, outcome.topic_seq, Time(outcome.receive_ns), not outcome.count)


@route("POST", "/v1/topics", "publish", takes={"*/*": bytes})
def publish_named(bus: Bus, query: NamedMessageQuery) -> Published:
    """Publishes one message to a topic whose name a URL path would alter."""
    return publish(bus, query, query.topic)


@route(
    "POST",
    "/v1/messages",
    "publish",
    takes={wire.JSON: list[JsonDraft], wire.NDJSON: bytes, wire.MSGPACK: bytes, wire.ARROW: bytes},
)
def publish_batch(bus: Bus, query: BatchQuery) -> BatchPublished:
    """Publishes a batch: all of it, or none."""
    environ, settings = request.environ, bus.settings
    body = read_body(environ, settings.max_request_size)
    drafts = decode_batch(body, environ.get("CONTENT_TYPE"), settings.max_message_size)
    del body
    return _batch_published(bus.log.publish(Publish(drafts, query.numbered())))
