"""How messages travel: JSON, NDJSON, MessagePack and Arrow. No I/O."""

JSON = "application/json"
NDJSON = "application/x-ndjson"
MSGPACK = "application/msgpack"
ARROW = "application/vnd.apache.arrow.stream"
PARQUET = "application/vnd.apache.parquet"
PROBLEM = "application/problem+json"
BYTES = "application/octet-stream"
EVENTS = "text/event-stream"
CLOUDEVENT = "application/cloudevents+json"
CLOUDEVENTS = "application/cloudevents-batch+json"
FORMATS = (JSON, NDJSON, MSGPACK, ARROW)

ALIASES = {
    "application/ndjson": NDJSON,
    "application/jsonl": NDJSON,
    "application/x-jsonlines": NDJSON,
    "application/x-msgpack": MSGPACK,
    "application/vnd.msgpack": MSGPACK,
}


def media_type(content_type: str | None) -> str:
    """Without parameters, and under our name for it."""
    name = (content_type or "").partition(";")[0].strip().lower()
    return ALIASES.get(name, name)


def is_json(content_type: str | None) -> bool:
    return media_type(content_type).endswith(("/json", "+json"))
