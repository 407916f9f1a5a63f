"""Who may open a file: many readers, or one writer. A writer that waits goes before new readers."""

import math
import time
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

import gevent
from gevent.event import Event

_SHORT_PATIENCE = 0.005


class Pins:
    def __init__(self) -> None:
        self._readers: Counter[Hashable] = Counter()
        self._writers: set[Hashable] = set()
        self._changed = Event()
        self._gave_up_at = -math.inf

    def _notify(self) -> None:
        changed, self._changed = self._changed, Event()
        changed.set()

    @contextmanager
    def reading(self, files: Collection[Hashable]) -> Iterator[None]:
        pinned = []
        try:
            for file in files:
                while file in self._writers:
                    self._changed.wait()
                self._readers[file] += 1
                pinned.append(file)
            yield
        finally:
            for file in pinned:
                self._readers[file] -= 1
                if not self._readers[file]:
                    del self._readers[file]
            self._notify()

    @contextmanager
    def writing(self, file: Hashable, patience: float | None = None) -> Iterator[bool]:
        """Gives False, and no right to write, if the file is still in use after `patience`."""
        claimed = free = False
        # A query pins every store's file, and waiting in full for each would hold up a rotation.
        hurried = patience and time.monotonic() - self._gave_up_at < patience
        try:
            with gevent.Timeout(_SHORT_PATIENCE if hurried else patience, False):
                while file in self._writers:
                    self._changed.wait()
                self._writers.add(file)
                claimed = True
                while file in self._readers:
                    self._changed.wait()
                free = True
            if free:
                yield True
        finally:
            if claimed:
                self._writers.remove(file)
                self._notify()
        if not free:
            self._gave_up_at = time.monotonic() if patience else self._gave_up_at
            yield False
