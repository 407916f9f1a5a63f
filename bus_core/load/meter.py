"""Counts messages and their latencies, in constant memory. No I/O."""

import threading
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

_BOUNDS_MS = np.geomspace(0.001, 3_600_000, 2300)
"""From a microsecond to an hour, each within 1% of the last."""


class Flow(Struct):
    """Latencies are null when there was nothing to time."""

    messages: int
    bytes: int
    messages_per_second: float
    bytes_per_second: float
    p50_ms: float | None
    p99_ms: float | None
    max_ms: float | None


@dataclass(frozen=True)
class Reading:
    messages: int = 0
    bytes: int = 0
    timed: NDArray[np.int64] = field(default_factory=lambda: np.zeros(len(_BOUNDS_MS), np.int64))
    """How many latencies fell just under each bound."""

    def __sub__(self, earlier: "Reading") -> "Reading":
        return Reading(
            self.messages - earlier.messages, self.bytes - earlier.bytes, self.timed - earlier.timed
        )

    def _percentile(self, share: float) -> float | None:
        running = self.timed.cumsum()
        if not running[-1]:
            return None
        return round(float(_BOUNDS_MS[running.searchsorted(share * running[-1])]), 3)

    def flow(self, seconds: float) -> Flow:
        rates = round(self.messages / seconds, 1), round(self.bytes / seconds, 1)
        p50, p99, most = map(self._percentile, (0.5, 0.99, 1))
        return Flow(self.messages, self.bytes, *rates, p50, p99, most)


class Meter:
    """Safe across threads. A reading never changes once it is taken."""

    def __init__(self) -> None:
        self.reading = Reading()
        self._lock = threading.Lock()

    def add(self, messages: int, size: int, latencies_ns: NDArray[np.int64]) -> None:
        places = _BOUNDS_MS[:-1].searchsorted(latencies_ns / 1e6)
        timed = np.bincount(places, minlength=len(_BOUNDS_MS))
        with self._lock:
            last = self.reading
            self.reading = Reading(last.messages + messages, last.bytes + size, last.timed + timed)
