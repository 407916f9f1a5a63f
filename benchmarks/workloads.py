"""The shapes of traffic that benchmarks run with, and which of them this run has chosen."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from benchmarks.events import Bytes, Events
from benchmarks.results import check

Columns = dict[str, Bytes]
"""A field's values, all of one width, one a row. `topic` holds what follows PREFIX."""
PREFIX = "events."
_EVENT_SIZE = 200
_KEYS = 100_000


def _numerals(count: int) -> Bytes:
    return np.array([b"%05d" % n for n in range(count)]).view(np.uint8).reshape(count, -1)


def listed(column: Bytes) -> list[bytes]:
    rows: list[bytes] = np.ascontiguousarray(column).view(f"V{column.shape[1]}").ravel().tolist()
    return rows


@dataclass(frozen=True)
class Workload:
    label: str = ""
    events: int = 1
    """How many 200-byte events a payload holds."""
    random: bool = False
    topics: int = 1
    store_each: bool = False
    keyed: bool = False
    bulk: bool = False

    @property
    def size(self) -> int:
        return _EVENT_SIZE if self.events == 1 else self.events * (_EVENT_SIZE + 1) + 1

    @property
    def batch(self) -> int:
        return 5000 if self.bulk else 1000 if self.events == 1 else 100

    @property
    def content_type(self) -> str:
        return "application/octet-stream" if self.random else "application/json"

    @property
    def names(self) -> list[str]:
        return [PREFIX + numeral.decode() for numeral in listed(_numerals(self.topics))]

    def title(self, work: str) -> str:
        return f"{work}, {self.label}" if self.label else work

    def target(self, ratio: float) -> float:
        """The stated targets are for plain traffic. Elsewhere the aim is to lead."""
        return 1 if self.label else ratio

    def amount(self, plain: float) -> int:
        """A number of messages in whole batches: fewer for a variant, to keep the run short."""
        share = 1 if not self.label else 0.25 if self.events == 1 else 0.02
        return max(round(plain * share / self.batch), 3) * self.batch

    def batches(self) -> Iterator[Columns]:
        """Endless, and the same each time. No two payloads or ids are equal."""
        events, random = Events(), np.random.Generator(np.random.SFC64(0))
        topics, keys = _numerals(self.topics), _numerals(_KEYS if self.keyed else 1)
        rows = np.arange(self.batch)
        while True:
            columns = {"topic": topics[rows % self.topics]}
            if self.random:
                words = random.bit_generator.random_raw((self.batch, self.size // 8 + 1))
                columns["payload"] = words.view(np.uint8)[:, : self.size]
            else:
                columns["payload"] = self._json(events)
            if self.keyed:
                columns["key"] = keys[random.integers(0, _KEYS, self.batch)]
                ids = random.bytes(16 * self.batch).hex().encode()
                columns["id"] = np.frombuffer(ids, np.uint8).reshape(self.batch, -1)
            yield columns
            rows += self.batch

    def _json(self, events: Events) -> Bytes:
        made = events.matrix(self.batch * self.events)
        if self.events == 1:
            return made
        arrays = np.full((self.batch, self.size), ord(","), np.uint8)
        elements = arrays[:, 1:].reshape(self.batch, self.events, -1)
        elements[:, :, :-1] = made.reshape(self.batch, self.events, -1)
        arrays[:, 0], arrays[:, -1] = b"[]"
        return arrays

    def payloads(self, count: int) -> Iterator[bytes]:
        """The first that `batches` gives."""
        return islice(chain.from_iterable(listed(b["payload"]) for b in self.batches()), count)

    def verify(self, payloads: Sequence[bytes]) -> None:
        """That these are the first payloads, in any order: several connections publish at once."""
        found, sent = (sum(map(zlib.crc32, p)) for p in (payloads, self.payloads(len(payloads))))
        check("checksum of the payloads", found, sent)


PLAIN = Workload()
BULK = Workload(bulk=True)
"""Plain traffic in larger batches, for the rows that the size of a batch decides."""
WORKLOADS = {
    "plain": PLAIN,
    "large": Workload("10 KB of JSON", events=50),
    "random": Workload("10 KB of random bytes", events=50, random=True),
    "topics": Workload("10,000 topics", topics=10_000),
    "stores": Workload("500 stores", topics=500, store_each=True),
    "keyed": Workload("keys and ids", keyed=True),
}


@dataclass
class Choice:
    workloads: list[Workload] = field(default_factory=lambda: list(WORKLOADS.values()))
    peers: bool = True

    @property
    def with_bulk(self) -> list[Workload]:
        return [each for one in self.workloads for each in ([one, BULK] if one is PLAIN else [one])]


CHOSEN = Choice()
"""Set by the command line, before any benchmark runs."""
