"""Dealing with dead letters: giving them back to their subscription, or dropping them.

A letter is erased only after what replaces it is on disk, so a crash cannot lose one.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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


def _tag(letters: pa.RecordBatch, name: str) -> pa.Array:
    return pc.map_lookup(letters["tags"], name, "first")


def holding(queue: Queue, letters: pa.RecordBatch) -> tuple[Ints, Mask]:
    """The entries that hold a key for these letters, and which letters have one."""
    tokens, seqs = receipts.read(_tag(letters, RECEIPT_TAG).fill_null(receipts.NONE).to_pylist())
    indices, found = queue.match(tokens, seqs)
    found[found] = queue.at(Stage.DEAD)[indices[found]]
    return indices[found], found


def release_keys(subscription: Subscription, letters: pa.RecordBatch) -> None:
    for feed in subscription.feeds.values():
        feed.queue.drop(holding(feed.queue, letters)[0])


def _redrive(subscription: Subscription, log: Log, letters: pa.RecordBatch) -> Ints:
    """Returns the seqs of those that went back. A forgotten consumer's stay dead."""
    consumers = _tag(letters, CONSUMER_TAG).fill_null("")
    done = [np.empty(0, np.int64)]
    for name in consumers.unique().to_pylist():
        if feed := subscription.feeds.get(name):
            own = letters.filter(pc.equal(consumers, name))
            # One that holds its key goes back in its old place, ahead of the key's later messages.
            indices, held = holding(feed.queue, own)
            feed.queue.move(indices, Stage.WAITING)
            feed.queue.entries["attempt"][indices] = 0
            log.publish(Publish(redriven(own.filter(~held), feed.queue.id)))
            done.append(numbers(own, "seq"))
    return np.concatenate(done)


def clear(subscription: Subscription, log: Log, seqs: list[int] | None, *, redrive: bool) -> int:
    """Redrives or discards the dead letters with these seqs, or all. Returns how many."""
    topic = dead_topic(subscription.name)
    subscription.keep_house()
    scan = Scan(
        Filter(Patterns.parse([topic])),
        log.journal.tail.head,
        columns=COLUMNS if redrive else ("seq", "size", "tags"),
        seqs=None if seqs is None else np.unique(np.array(seqs, np.int64)),
    )
    cleared: list[int] = []
    for window in log.reader.scan(scan, 0):
        if redrive:
            cleared += _redrive(subscription, log, window.batch).tolist()
        else:
            cleared += numbers(window.batch, "seq").tolist()
            release_keys(subscription, window.batch)
    if cleared:
        subscription.commit()
        log.eraser.erase_seqs(topic, cleared)
    return len(cleared)
