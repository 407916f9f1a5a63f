"""Distinct JSON events, made fast enough that making them is not what gets measured."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
TAG = ("region", "eu-west")
_TEMPLATE = (
    '{"id":1############,"user":"u######","country":"@@","amount":1###,"session":"%s",'
    '"path":"/products/#####/details","agent":"Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"}'
) % ("~" * 32)
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_COUNTRIES = np.frombuffer(b"DEFRUSINBRJPGBES", np.uint8).reshape(-1, 2)
_POOL = 1 << 16


class Events:
    """200-byte payloads with a rising id, and a user, country, amount, session and path at random.

    The random parts come from a pool of rows, and the session is drawn anew for each payload, so no
    two are the same and none compresses better than a new one would.
    """

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._next_id = seed * 10**10
        template = np.frombuffer(_TEMPLATE.encode(), np.uint8)
        self.size = len(template)
        self._pool = np.tile(template, (_POOL, 1))
        digits = (template == ord("#")).nonzero()[0]
        self._pool[:, digits] = self._random.integers(48, 58, (_POOL, len(digits)), np.uint8)
        self._pool[:, template == ord("@")] = _COUNTRIES[self._random.integers(0, 8, _POOL)]
        self._id = slice(digits[0], digits[12 - 1] + 1)
        self._session = slice(_TEMPLATE.index("~"), _TEMPLATE.rindex("~") + 1)
        self._four_digits = np.array([b"%04d" % n for n in range(10_000)]).view(np.uint32)
        self._four_hex = _HEX[self._random.integers(0, 16, (_POOL, 4))].view(np.uint32).ravel()

    def matrix(self, count: int) -> Bytes:
        """One payload a row."""
        rows = self._pool.take(np.arange(self._next_id, self._next_id + count) % _POOL, axis=0)
        ids = np.arange(self._next_id, self._next_id + count)
        groups = np.column_stack([ids // 10**8, ids // 10**4 % 10**4, ids % 10**4])
        rows[:, self._id] = self._four_digits[groups].view(np.uint8)
        draws = self._random.integers(0, _POOL, (count, 8), np.uint16)
        rows[:, self._session] = self._four_hex[draws].view(np.uint8)
        self._next_id += count
        return rows

    def payloads(self, count: int) -> list[bytes]:
        listed: list[bytes] = self.matrix(count).view(f"S{self.size}").ravel().tolist()
        return listed

    def arrow(self, count: int, topics: int = 1) -> pa.RecordBatch:
        """A batch to publish, spread over `events.0`, `events.1` and so on."""
        names = pa.array([f"events.{n}" for n in range(topics)])
        spread = np.arange(self._next_id, self._next_id + count) % topics
        offsets = pa.py_buffer(np.arange(count + 1, dtype=np.int32) * self.size)
        data = pa.py_buffer(self.matrix(count))
        columns = {
            "topic": names.take(spread),
            "tags": pa.repeat(pa.scalar([TAG], pa.map_(pa.string(), pa.string())), count),
            "content_type": pa.repeat("application/json", count),
            "payload": pa.Array.from_buffers(pa.binary(), count, [None, offsets, data]),
        }
        return pa.record_batch(columns)
