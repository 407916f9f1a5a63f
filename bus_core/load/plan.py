"""What load to make, and its messages. No I/O."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bus_core import wire
from bus_core.schema import DRAFTS
from bus_core.wire.columns import repeated

_OPENING, _CLOSING = b'{"data":"', b'"}'
_BATCH_BYTES = 1 << 20
_REQUESTS_A_SECOND = 50
"""From each publisher at a set rate. It falls behind if an answer takes longer than its turn."""


@dataclass(frozen=True)
class Plan:
    publishers: int
    subscribers: int
    patterns: tuple[str, ...]
    ack: bool
    prefix: str
    topics: int
    rate: int | None
    size: int
    batch: int | None
    duration: float
    name: str = field(default_factory=lambda: f"bus-bench-{secrets.token_hex(4)}")

    @property
    def tags(self) -> dict[str, str]:
        """They tell this run's messages from all others, whatever the topics."""
        return {"bus-bench": self.name}

    @property
    def pattern(self) -> str:
        return f"{self.prefix}.*"

    @property
    def topic_names(self) -> list[str]:
        return [f"{self.prefix}.{number}" for number in range(self.topics)]

    @property
    def subscriber_patterns(self) -> list[str]:
        patterns = self.patterns or (self.pattern,)
        return [patterns[number % len(patterns)] for number in range(self.subscribers)]

    @property
    def batch_size(self) -> int:
        """Unless it is given: small enough that a set rate arrives evenly."""
        paced = self.rate / self.publishers / _REQUESTS_A_SECOND if self.rate else 1000
        return self.batch or max(int(min(paced, 1000, _BATCH_BYTES / (self.size or 1))), 1)

    def batches(self, publisher: int) -> Iterator[pa.RecordBatch]:
        """Payloads are random hexadecimal digits, in a JSON object if there is room for one."""
        count, size, random = self.batch_size, self.size, np.random.default_rng()
        is_json = size > len(_OPENING + _CLOSING)
        constant = {
            "tags": repeated(self.tags, DRAFTS.field("tags").type, count),
            "content_type": pa.repeat(wire.JSON if is_json else "text/plain", count),
        }
        names, turns = pa.array(self.topic_names), np.arange(count) + publisher
        offsets = pa.py_buffer((np.arange(count + 1) * size).astype(np.int32))
        while True:
            digits = bytearray(random.bytes(count * size // 2 + 1).hex(), "ascii")
            rows = np.frombuffer(digits, np.uint8, count * size).reshape(count, size)
            if is_json:
                rows[:, : len(_OPENING)], rows[:, -len(_CLOSING) :] = [*_OPENING], [*_CLOSING]
            payloads = pa.Array.from_buffers(
                pa.binary(), count, [None, offsets, pa.py_buffer(digits)]
            )
            varying = {"topic": names.take(turns % self.topics), "payload": payloads}
            yield pa.record_batch(varying | constant)
            turns += count
