"""Dealing with dead letters: giving them back to their subscription, or dropping them.

A letter is erased only after what replaces it is on disk, so a crash cannot lose one.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bus_core.errors import FileDamagedError
from bus_core.log.commit import Publish
from bus_core.log.filter import Filter
from bus_core.log.log import Log
from bus_core.log.windows import Scan
from bus_core.patterns import Patterns
from bus_core.schema import COLUMNS, Ints, Mask, numbers
from bus_core.subscriptions import receipts
from bus_core.subscriptions.letters import CONSUMER_TAG, RECEIPT_TAG, dead_topic, redriven
from bus_core.subscriptions.queue import Queue, Stage
from bus_core.subscriptions.subscription import Subscription

_OUTLINE = ("seq", "size", "tags")


def read_letters(
    log: Log,
    subscription: str,
    columns: tuple[str, ...] = _OUTLINE,
    seqs: Ints | None = None,
) -> Iterator[pa.RecordBatch]:
    """A subscription's dead letters with these seqs, or all."""
    wanted = Filter(Patterns.parse([dead_topic(subscription)]))
    scan = Scan(wanted, log.journal.tail.head, columns=columns, seqs=seqs)
    return (window.batch for window in log.reader.scan(scan, 0))


def _tag(letters: pa.RecordBatch, name: str) -> pa.Array:
    return pc.map_lookup(letters["tags"], name, "first")


def _holding(queue: Queue, letters: pa.RecordBatch) -> tuple[Ints, Mask]:
    """The entries that hold a key for these letters, and which letters have one."""
    tokens, seqs = receipts.read(_tag(letters, RECEIPT_TAG).fill_null(receipts.NONE).to_pylist())
    indices, found = queue.match(tokens, seqs)
    found[found] = queue.at(Stage.DEAD)[indices[found]]
    return indices[found], found


def release_keys(subscription: Subscription, letters: pa.RecordBatch) -> None:
    for feed in subscription.feeds.values():
        feed.queue.drop(_holding(feed.queue, letters)[0])


def _redrive(subscription: Subscription, log: Log, letters: pa.RecordBatch) -> Ints:
    """Returns the seqs of those that went back. A forgotten consumer's stay dead."""
    consumers = _tag(letters, CONSUMER_TAG).fill_null("")
    done = [np.empty(0, np.int64)]
    for name in consumers.unique().to_pylist():
        if feed := subscription.feeds.get(name):
            own = letters.filter(pc.equal(consumers, name))
            # One that holds its key goes back in its old place, ahead of the key's later messages.
            indices, held = _holding(feed.queue, own)
            feed.queue.move(indices, Stage.WAITING)
            feed.queue.entries["attempt"][indices] = 0
            log.publish(Publish(redriven(own.filter(~held), feed.queue.id)))
            done.append(numbers(own, "seq"))
    return np.concatenate(done)


def clear(subscription: Subscription, log: Log, seqs: list[int] | None, *, redrive: bool) -> int:
    """Redrives or discards the dead letters with these seqs, or all. Returns how many."""
    subscription.keep_house()
    chosen = None if seqs is None else np.unique(np.array(seqs, np.int64))
    cleared: list[int] = []
    for letters in read_letters(log, subscription.name, COLUMNS if redrive else _OUTLINE, chosen):
        if redrive:
            cleared += _redrive(subscription, log, letters).tolist()
        else:
            cleared += numbers(letters, "seq").tolist()
            release_keys(subscription, letters)
    if cleared:
        subscription.commit()
        log.eraser.erase_seqs(dead_topic(subscription.name), cleared)
    return len(cleared)


def revive(subscription: Subscription, log: Log) -> None:
    """A message that holds its key for a dead letter that is gone is delivered again."""
    held: dict[Queue, list[int]] = {feed.queue: [] for feed in subscription.feeds.values()}
    with suppress(FileDamagedError):
        for letters in read_letters(log, subscription.name):
            for queue, seqs in held.items():
                seqs.extend(queue.entries["seq"][_holding(queue, letters)[0]].tolist())
    for queue, seqs in held.items():
        orphans = queue.at(Stage.DEAD) & ~np.isin(queue.entries["seq"], seqs)
        queue.move(orphans.nonzero()[0], Stage.WAITING)
