"""Which messages a reader wants. No I/O.

Tags and key are tested by Arrow in memory and by DuckDB in files; both forms are here.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bus_core.errors import InvalidRequestError
from bus_core.log.stores import Store
from bus_core.log.topics import Topics
from bus_core.patterns import USER_TOPICS, Patterns
from bus_core.schema import Ints, Mask


def parse_tags(pairs: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """From `name:value`, split at the first colon."""
    tags = []
    for pair in pairs:
        name, colon, value = pair.partition(":")
        if not colon:
            raise InvalidRequestError(f"The tag {pair!r} has no value; write it as name:value.")
        tags.append((name, value))
    return tuple(tags)


def _text(value: str) -> str:
    """A SQL constant that no text can break out of."""
    return f"decode(from_hex('{value.encode().hex()}'))"


@dataclass(frozen=True, slots=True)
class Filter:
    topics: Patterns = USER_TOPICS
    tags: tuple[tuple[str, str], ...] = ()
    key: str | None = None
    visible: Patterns | None = None
    """What the caller may see, if not everything."""
    store: Store | None = None
    topic_ids: bytes | None = None

    def topic_mask(self, topics: Topics) -> Mask:
        """By topic id."""
        mask = topics.matching(self.topics)
        if self.topic_ids is not None:
            chosen = np.zeros_like(mask)
            chosen[np.frombuffer(self.topic_ids, np.int64)] = True
            mask = mask & chosen
        return mask if self.visible is None else mask & topics.matching(self.visible)

    def only(self, topic_ids: Ints) -> "Filter":
        return replace(self, topic_ids=topic_ids.astype(np.int64).tobytes())

    def narrow(self, batch: pa.RecordBatch, mask: Mask) -> Mask:
        """Of the rows in `mask`, those with the right tags and key."""
        tests = [] if self.key is None else [(batch.column("key"), self.key)]
        if (self.tags or tests) and mask.any():
            tests += [(pc.map_lookup(batch["tags"], name, "first"), tag) for name, tag in self.tags]
            for column, value in tests:
                mask = mask & np.asarray(pc.equal(column, value).fill_null(False))
        return mask

    def conditions(self) -> list[str]:
        """The same test as `narrow`, in SQL."""
        conditions = [f"tags[{_text(name)}] = {_text(value)}" for name, value in self.tags]
        return conditions if self.key is None else [*conditions, f"key = {_text(self.key)}"]
