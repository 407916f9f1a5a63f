"""The newest matching messages, for people to browse.

Readers only go forward, so this reads windows of `seq` that lie ever further back. One call takes
little time and memory, however rare the matches and however large the payloads.
"""

import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bus_core.errors import InvalidRequestError
from bus_core.log.cursor import Cursor, parse_start, parse_until
from bus_core.log.filter import Filter
from bus_core.log.log import Log
from bus_core.log.windows import Scan
from bus_core.message import Message
from bus_core.schema import COLUMNS, ENVELOPE, Ints, numbers

LARGE_PAYLOAD = 128 << 10
_LONGEST_STRIDE = 1 << 18


@dataclass(frozen=True, slots=True)
class Span:
    """The seqs above `after`, up to and including `through`."""

    after: int
    through: int


@dataclass(frozen=True, slots=True)
class Recent:
    messages: list[Message]
    """Newest first. A payload larger than LARGE_PAYLOAD is left empty; `size` tells."""
    unsearched: Span | None


def as_messages(batch: pa.RecordBatch) -> list[Message]:
    rows = batch.to_pylist()
    return [Message(**{"payload": b""} | row | {"tags": dict(row["tags"] or ())}) for row in rows]


def span(log: Log, wanted: Filter, start: str | None, until: str | None) -> Span:
    """What the log now holds between a read's `from` and `until`."""
    now_ns, head = log.journal.now()[0], log.journal.tail.head
    place = parse_start(start or "earliest", now_ns)
    if isinstance(place, Cursor) or place.kind == "last":
        raise InvalidRequestError("Here `from` takes a time, a duration, seq:N or topic_seq:N.")
    after = log.locator.after(place, wanted)
    end = log.locator.after(parse_until(until, now_ns), wanted) if until else None
    return Span(head if after is None else after, head if end is None else min(end, head))


def newest(log: Log, wanted: Filter, within: Span, limit: int, patience: float) -> Recent:
    """Up to `limit` messages. No further window is begun after `patience` seconds."""
    deadline = time.monotonic() + patience
    log.retention.apply()
    counters = log.journal.topics.counters[wanted.topic_mask(log.journal.topics)]
    counters = counters[counters["count"] > 0]
    last_seq = int(counters["last_seq"].max(initial=0))
    through, total = min(within.through, last_seq), int(counters["count"].sum())
    # If the topics' messages are spread evenly, the first window has enough of them.
    stride = 2 * (limit + 1) * last_seq // max(total, 1)
    found = np.empty((0, 2), np.int64)
    while through > within.after and len(found) <= limit:
        after = max(through - min(stride, _LONGEST_STRIDE), within.after)
        windows = log.reader.scan(Scan(wanted, through, columns=("seq", "size")), after)
        pairs = [np.column_stack([numbers(w.batch, n) for n in ("seq", "size")]) for w in windows]
        found = np.concatenate([*pairs, found])[-limit - 1 :]
        through, stride = within.after if len(found) >= total else after, stride * 16
        if time.monotonic() > deadline:
            break
    if len(found) > limit:
        through, found = int(found[0, 0]), found[1:]
    seqs, large = found[:, 0], found[:, 1] > LARGE_PAYLOAD
    messages = _fetch(log, wanted, seqs[~large], COLUMNS) + _fetch(
        log, wanted, seqs[large], ENVELOPE
    )
    messages.sort(key=lambda message: -message.seq)
    return Recent(messages, Span(within.after, through) if through > within.after else None)


def _fetch(log: Log, wanted: Filter, seqs: Ints, columns: tuple[str, ...]) -> list[Message]:
    scan = Scan(wanted, int(seqs.max(initial=0)), len(seqs), columns, seqs)
    return [each for window in log.reader.scan(scan, 0) for each in as_messages(window.batch)]
