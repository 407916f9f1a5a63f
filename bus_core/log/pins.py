"""Who may open a file: many readers, or one writer. A writer that waits goes before new readers."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

import gevent
from gevent.event import Event


class Pins:
    def __init__(self) -> None:
        self._readers: Counter[Hashable] = Counter()
        self._writers: set[Hashable] = set()
        self._changed = Event()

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
        try:
            with gevent.Timeout(patience, False):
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
            yield False
