"""Who may open a file: many readers, or one writer. A writer that waits goes before new readers."""

import math
import time
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

import gevent
from gevent.event import Event

_SHORT_PATIENCE, _TURN = 0.005, 0.1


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
        # A query pins every store's file, and waiting in full for each would hold up a rotation.
        if patience and time.monotonic() - self._gave_up_at < patience:
            patience = _SHORT_PATIENCE
        while not self._claim(file, _TURN if patience is None else patience):
            if patience is not None:
                self._gave_up_at = time.monotonic() if patience else self._gave_up_at
                yield False
                return
            gevent.sleep(_TURN)  # Others may read while a long pin lasts.
        try:
            yield True
        finally:
            self._release(file)

    def _claim(self, file: Hashable, patience: float) -> bool:
        claimed = free = False
        try:
            with gevent.Timeout(patience, False):
                while file in self._writers:
                    self._changed.wait()
                self._writers.add(file)
                claimed = True
                while file in self._readers:
                    self._changed.wait()
                free = True
        finally:
            if claimed and not free:
                self._release(file)
        return free

    def _release(self, file: Hashable) -> None:
        self._writers.remove(file)
        self._notify()
