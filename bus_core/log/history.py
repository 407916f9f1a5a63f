"""Keeps the windows that were read from files, and reads ahead for those who come back."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple, cast

import gevent
from gevent.event import AsyncResult

from bus_core.errors import BusError
from bus_core.log.catalog import Catalog
from bus_core.log.filter import Filter
from bus_core.log.tally import locate
from bus_core.log.topics import Topics
from bus_core.log.windows import Scan, Window, Windows
from bus_core.schema import COLUMNS, numbers

_CACHE_BYTES = 96 << 20
_CACHE_WINDOWS = 64
_MOST_PREFETCHES = 4


class _Prefetch(NamedTuple):
    scan: Scan
    through: "AsyncResult[int]"
    """Known long before the window is ready."""
    greenlet: "gevent.Greenlet[..., None]"


class History:
    def __init__(self, catalog: Catalog, topics: Topics) -> None:
        self._catalog = catalog
        self._load = Windows(catalog, topics).load
        self._cache: deque[tuple[Filter, Window]] = deque()
        self._erasures = 0
        self._loading: dict[tuple[Filter, int], _Prefetch] = {}

    def window(self, scan: Scan, after: int) -> Window:
        """The next window. A reader that comes back for more gets larger ones, read ahead."""
        if scan.columns != COLUMNS:
            return self._load(scan, after)
        if loading := self._loading.get((scan.filter, after)):
            # This reader outruns one thread, so a second begins the window after.
            self._prefetch(loading.scan, cast(int, loading.through.get()))
            loading.greenlet.join()
        if self._erasures != self._catalog.erasures:
            self._cache.clear()
        window = self._cached(scan.filter, after)
        if scan.seqs is not None:
            if not window:
                return self._load(scan, after)
            window = window.rest(after, scan.through)
            return window.only(locate(scan.seqs, numbers(window.batch, "seq"))[1])
        if previous := self._cached(scan.filter, after - 1):
            rows = 8 * max(len((window or previous).batch), 128)
            scan = replace(scan, rows=max(scan.rows, rows))
        if not window:
            window = self._keep(scan, self._load(scan, after))
        if previous:
            self._prefetch(scan, window.through)
        return window.rest(after, scan.through)

    def _cached(self, wanted: Filter, after: int) -> Window | None:
        held = (w for f, w in reversed(self._cache) if w.after <= after < w.through and f == wanted)
        return next(held, None)

    def _prefetch(self, scan: Scan, after: int) -> None:
        def load() -> None:
            try:
                self._keep(scan, self._load(scan, after, through.set))
            except BusError:
                pass  # The reader meets the same error if it gets this far.
            finally:
                del self._loading[key]
                if not through.ready():
                    through.set(scan.through)

        key = (scan.filter, after)
        busy = key in self._loading or len(self._loading) >= _MOST_PREFETCHES
        if after < scan.through and not busy and not self._cached(*key):
            through: AsyncResult[int] = AsyncResult()
            self._loading[key] = _Prefetch(scan, through, gevent.spawn(load))

    def _keep(self, scan: Scan, window: Window) -> Window:
        if self._erasures != self._catalog.erasures:
            self._cache.clear()
            self._erasures = self._catalog.erasures
        self._cache.append((scan.filter, window))
        while len(self._cache) > _CACHE_WINDOWS or (
            sum(kept.batch.get_total_buffer_size() for _, kept in self._cache) > _CACHE_BYTES
        ):
            self._cache.popleft()
        return window

    def close(self) -> None:
        gevent.joinall([loading.greenlet for loading in self._loading.values()])
