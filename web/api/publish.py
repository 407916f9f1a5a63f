"""Publishing."""

from typing import Annotated

from flask import request
from msgspec import Meta, Struct

from bus_core import wire
from bus_core.access.caller import Caller
from bus_core.bodies import BatchPublished, Published
from bus_core.bus import Bus
from bus_core.errors import InvalidMessageError, InvalidRequestError
from bus_core.log.commit import Publish
from bus_core.log.filter import parse_tags
from bus_core.log.producers import Outcome
from bus_core.message import Draft
from bus_core.schema import distinct
from bus_core.times import Time
from bus_core.wire import rules
from bus_core.wire.cloudevents import CloudEvent, decode_binary
from bus_core.wire.decode import JsonDraft, decode_batch
from bus_core.wire.split import Split, split

from ..flight import transfer
from ..incoming import cloudevent_attributes, read_body
from ..routes import route

Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class BatchQuery(Struct, kw_only=True):
    producer: Annotated[
        Annotated[str, Meta(min_length=1, max_length=255)] | None,
        Meta(description="The sender's name. With `batch`, a retry gets the first answer again."),
    ] = None
    batch: Annotated[Number | None, Meta(description="Rises with each request of a producer.")] = (
        None
    )

    def numbered(self, caller: Caller) -> tuple[str, int] | None:
        if self.producer is None and self.batch is None:
            return None
        if self.producer is None or self.batch is None:
            raise InvalidRequestError("Give `producer` and `batch` together.")
        return caller.producer(self.producer), self.batch


class MessageQuery(BatchQuery, kw_only=True):
    key: Annotated[str | None, Meta(description="Groups messages for ordering.")] = None
    id: Annotated[str | None, Meta(description="A repeated id on a topic stores nothing.")] = None
    tag: Annotated[list[str], Meta(description="`name:value`, once for each tag.")] = []
    event_time: Time | None = None
    transmit_time: Time | None = None
    expect_topic_seq: Annotated[
        Number | None,
        Meta(description="Answers 409 unless this is the topic's latest; 0 for none."),
    ] = None
    split: Annotated[
        Split | None, Meta(description="Makes a message of each line, or of each JSON element.")
    ] = None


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
def publish(
    bus: Bus, caller: Caller, query: MessageQuery, topic: str
) -> Published | BatchPublished:
    """Publishes the body, verbatim, as one message. It is on disk when this answers.

    With `split`, the body is a batch.
    """
    caller.require_topics("publish", [topic])
    environ, settings, tags = request.environ, bus.settings, dict(parse_tags(query.tag))
    if len(tags) < len(query.tag):
        raise InvalidRequestError("A tag is given twice; each name takes one value.")
    if environ.get("CONTENT_TYPE") == "":  # Granian empties a header that is not ASCII.
        raise InvalidMessageError.at(0, "content_type", "the header is empty, or is not ASCII")
    numbered = query.numbered(caller)
    draft = Draft(
        topic,
        query.key,
        query.id,
        tags,
        query.event_time,
        query.transmit_time,
        environ.get("CONTENT_TYPE"),
        read_body(environ, settings.max_request_size),
    )
    if query.split:
        drafts = split(draft, query.split, settings.max_message_size, settings.max_request_size)
        del draft
        transfer(environ).upload.hold(drafts.get_total_buffer_size())
        return _batch_published(bus.log.publish(Publish(drafts, numbered, query.expect_topic_seq)))
    rules.check(draft, settings.max_message_size)
    outcome = bus.log.publish(Publish(draft, numbered, query.expect_topic_seq))
    return Published(outcome.seq, outcome.topic_seq, Time(outcome.receive_ns), not outcome.count)


@route("POST", "/v1/topics", "publish", takes={"*/*": bytes})
def publish_named(bus: Bus, caller: Caller, query: NamedMessageQuery) -> Published | BatchPublished:
    """Publishes to a topic whose name a URL path would alter."""
    return publish(bus, caller, query, query.topic)


@route(
    "POST",
    "/v1/messages",
    "publish",
    takes={
        wire.JSON: list[JsonDraft],
        wire.NDJSON: bytes,
        wire.MSGPACK: bytes,
        wire.ARROW: bytes,
        wire.CLOUDEVENT: CloudEvent,
        wire.CLOUDEVENTS: list[CloudEvent],
    },
)
def publish_batch(bus: Bus, caller: Caller, query: BatchQuery) -> BatchPublished:
    """Publishes a batch: all of it, or none.

    With a `ce-specversion` header, the request is a CloudEvent in binary mode.
    """
    environ, settings = request.environ, bus.settings
    body, content_type = read_body(environ, settings.max_request_size), environ.get("CONTENT_TYPE")
    structured = wire.media_type(content_type) in (wire.CLOUDEVENT, wire.CLOUDEVENTS)
    if "HTTP_CE_SPECVERSION" in environ and not structured:
        drafts = decode_binary(cloudevent_attributes(environ), body, settings.max_message_size)
    else:
        drafts = decode_batch(
            body, content_type, settings.max_message_size, settings.max_request_size
        )
    del body
    transfer(environ).upload.hold(drafts.get_total_buffer_size())
    if caller.topics("publish") is not None:
        caller.require_topics("publish", distinct(drafts["topic"])[0])
    return _batch_published(bus.log.publish(Publish(drafts, query.numbered(caller))))
