"""The rules of `key_shared`: who may have which key now. No I/O; the time is an argument.

Order and exclusion follow from the entries alone. Owners only keep a key with one consumer, so
they may be forgotten at any time.
"""

import hashlib
from itertools import count, islice

import numpy as np
import pyarrow as pa

from bus_core.schema import Ints, Mask, distinct
from bus_core.subscriptions.consumers import Consumer, Consumers
from bus_core.subscriptions.queue import NO_KEY, Queue, Stage, follows

MAX_OWNED_KEYS = 100_000


def hash_keys(keys: pa.Array) -> Ints:
    """The state holds no key itself, so erasing one leaves no trace there."""
    names, codes = distinct(keys.fill_null(""))
    digests = b"".join([hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names])
    hashes = np.frombuffer(digests, "<i8")[codes]
    return np.where(np.asarray(keys.is_null()), NO_KEY, hashes) if keys.null_count else hashes


def stuck_keys(queue: Queue, now: float) -> Ints:
    """Those with a message that waits for a retry, or is dead."""
    keys = queue.entries["key"][~queue.ready(now) & ~queue.at(Stage.LEASED)]
    stuck: Ints = keys[keys != NO_KEY]
    return stuck


class Owners:
    def __init__(self, consumers: Consumers) -> None:
        self._consumers = consumers
        self._by_key: dict[int, int] = {}
        self._turn = count()

    def remember(self, queue: Queue) -> None:
        leased = queue.entries[queue.at(Stage.LEASED) & (queue.entries["key"] != NO_KEY)]
        self._by_key.update(zip(leased["key"].tolist(), leased["consumer"].tolist(), strict=True))

    def _owners(self, keys: Ints) -> Ints:
        """The living owner of each key, or 0."""
        unique, codes = np.unique(keys, return_inverse=True)
        owners = np.array([self._by_key.get(key, 0) for key in unique.tolist()], np.int64)
        owners[~np.isin(owners, list(self._consumers.alive))] = 0
        return owners[codes]

    def open_to(self, consumer: Consumer, queue: Queue, keys: Ints) -> Mask:
        """Whether each key is neither in flight nor owned by another consumer.

        Even its holder gets no more of it: that one may have restarted, or lost the last answer.
        """
        entries, owners = queue.entries, self._owners(keys)
        busy = entries["key"][queue.at(Stage.LEASED)]
        free: Mask = ((owners == 0) | (owners == consumer.id)) & ~np.isin(keys, busy)
        free[keys == NO_KEY] = True
        return free

    def choose(self, consumer: Consumer, queue: Queue, now: float, most: int) -> Ints:
        """The first entries that this consumer may have."""
        keys, ready = queue.entries["key"], queue.ready(now)
        indices = (ready & ~follows(keys, ~ready)).nonzero()[0]
        while True:
            indices = indices[self.open_to(consumer, queue, keys[indices])]
            if not self._share_out(consumer, keys[indices[:most]]):
                return indices[:most]

    def _share_out(self, consumer: Consumer, keys: Ints) -> bool:
        """Deals keys that have no owner to those who are asking. Says if others got any."""
        asking = [each.id for each in self._consumers.alive.values() if each.polls and each.name]
        free = np.unique(keys[(self._owners(keys) == 0) & (keys != NO_KEY)])
        if not consumer.name or not len(free):
            return False
        given = {key: asking[next(self._turn) % len(asking)] for key in free.tolist()}
        for oldest in list(islice(self._by_key, max(len(self._by_key) - MAX_OWNED_KEYS, 0))):
            del self._by_key[oldest]
        self._by_key |= given
        if shared := set(given.values()) != {consumer.id}:
            self._consumers.wake()
        return shared
