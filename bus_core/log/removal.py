"""What retention and erasing share: telling counters and subscriptions that messages are gone."""

from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from bus_core.log.journal import Journal
from bus_core.log.stores import Store
from bus_core.log.tally import Tally, tally
from bus_core.schema import Ints, Mask, numbers

OUTLINE = ("seq", "topic", "key", "tags", "receive_ns", "size")


@dataclass(frozen=True, slots=True)
class Rows:
    """Messages in seq order, with at least the OUTLINE columns."""

    batch: pa.RecordBatch
    topic_ids: Ints

    def __len__(self) -> int:
        return len(self.topic_ids)

    def __getitem__(self, rows: slice | Mask) -> "Rows":
        batch = self.batch[rows] if isinstance(rows, slice) else self.batch.filter(rows)
        return Rows(batch, self.topic_ids[rows])

    @property
    def seqs(self) -> Ints:
        return numbers(self.batch, "seq")

    def tally(self) -> Tally:
        return tally(self.topic_ids, self.seqs, numbers(self.batch, "size"))

    def last_ns(self, held: Tally) -> Ints:
        """When the last row of each topic in their tally was received."""
        return numbers(self.batch, "receive_ns")[self.seqs.searchsorted(held["last_seq"])]


class Claims(Protocol):
    """What subscriptions have to say about removal. Nothing here waits."""

    def may_owe(self, held: Tally) -> bool:
        """False if certainly none of these messages is still owed."""

    def first_owed(self, rows: Rows) -> tuple[int, str] | None:
        """The index of the first row that is still owed, and to which subscription."""

    def subscribed(self, rows: Rows) -> Mask:
        """The rows that at least one subscription matches."""

    def removed(self, rows: Rows) -> None:
        """These rows are gone."""


def discount(
    journal: Journal, store: Store, removed: Tally, last_ns: Ints | int, floor_seq: int
) -> None:
    """`last_ns` is, for each topic or for all, a time after which none of them was received."""
    journal.topics.discount(removed, last_ns)
    journal.stores.discount(store, removed, floor_seq)
