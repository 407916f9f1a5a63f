"""Dead letters: copies of a message that carry its origin in tags. No I/O.

A redriven one is copied again, to a topic that one queue alone reads, and is delivered as the
original. So it needs no state while it waits, and outlives the original's retention.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bus_core.log.eraser import ORIGIN_TAG, SEQ_TAG
from bus_core.schema import DRAFTS, MESSAGES
from bus_core.subscriptions import receipts
from bus_core.subscriptions.queue import NO_KEY, Records
from bus_core.times import format_time, parse_time

DEAD, REDRIVEN = "!dead/", "!redriven/"
CONSUMER_TAG, RECEIPT_TAG = "bus.consumer", "bus.receipt"
_ORIGIN_TAGS = (
    *(ORIGIN_TAG, SEQ_TAG, "bus.topic_seq", "bus.receive_time", "bus.id"),
    *("bus.attempts", "bus.reason", CONSUMER_TAG, RECEIPT_TAG),
)
MAX_REASON = 4000


def dead_topic(subscription: str) -> str:
    return DEAD + subscription


def redriven_topic(queue_id: int) -> str:
    return f"{REDRIVEN}{queue_id:x}"


def _rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    return [row | {"tags": dict(row["tags"] or ())} for row in batch.to_pylist()]


def dead_letters(
    batch: pa.RecordBatch, subscription: str, consumer: str, dying: Records, reasons: list[str]
) -> pa.RecordBatch:
    drafts = []
    written = receipts.write(dying["token"], dying["seq"]).to_pylist()
    for row, entry, receipt, reason in zip(
        _rows(restore(batch)), dying, written, reasons, strict=True
    ):
        received = format_time(row["receive_ns"])
        origin = (row["topic"], row["seq"], row["topic_seq"], received, row["id"])
        held = None if entry["key"] == NO_KEY else receipt
        values = (*origin, entry["attempt"], reason[:MAX_REASON], consumer or None, held)
        tags = row["tags"] | dict(zip(_ORIGIN_TAGS, values, strict=True))
        tags = {name: str(value) for name, value in tags.items() if value is not None}
        drafts.append(row | {"topic": dead_topic(subscription), "id": None, "tags": tags})
    return pa.RecordBatch.from_pylist(drafts, DRAFTS)


def redriven(letters: pa.RecordBatch, queue_id: int) -> pa.RecordBatch:
    topics = pa.repeat(redriven_topic(queue_id), len(letters))
    return letters.select(DRAFTS.names).set_column(0, "topic", topics)


def restore(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Gives redriven messages their own topic, numbers and tags again."""
    if not pc.any(pc.starts_with(batch["topic"], REDRIVEN)).as_py():
        return batch
    rows = _rows(batch)
    for row in rows:
        if row["topic"].startswith(REDRIVEN):
            topic, seq, topic_seq, time, own_id, *_ = (
                row["tags"].pop(t, None) for t in _ORIGIN_TAGS
            )
            row |= {"topic": topic, "seq": int(seq), "topic_seq": int(topic_seq), "id": own_id}
            row["receive_ns"] = parse_time(time)
    return pa.RecordBatch.from_pylist(rows, MESSAGES)
