"""How the server waits.

All its state belongs to one thread, where requests are greenlets, so nothing changes between two
waits and no lock is needed. Whatever blocks goes to a real thread, with arguments that stay put.
"""

import logging
from collections.abc import Callable, Iterable
from contextvars import Context
from functools import partial
from typing import Generic, ParamSpec, TypeVar, cast

import gevent
from gevent.event import AsyncResult, Event
from gevent.hub import Waiter
from gevent.threadpool import ThreadPool

from bus_core.errors import BusError, origin

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
logger = logging.getLogger(__name__)
_MOST_IDLE = 256
_idle: "list[Waiter[Callable[[], object]]]" = []


class Threads:
    def __init__(self, count: int) -> None:
        self._pool = ThreadPool(count)

    def run(self, work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        # gevent would print an exception that leaves the thread, so it travels as a value.
        def attempt() -> tuple[R] | Exception:
            try:
                return (work(*args, **kwargs),)
            except Exception as error:
                return error

        outcome = cast("tuple[R] | Exception", self._pool.spawn(attempt).get())
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]

    def close(self) -> None:
        self._pool.join()
        self._pool.kill()


def begin(work: Callable[..., object], *args: object) -> None:
    """Starts `work` in a greenlet, with no context variable set. Only the hub may call this.

    Greenlets are used again, since Python maps and unmaps a stack for each new one.
    """
    job = partial(Context().run, work, *args)
    if _idle:
        _idle.pop().switch(job)
    else:
        gevent.spawn(_serve, [job])


def _serve(first: list[Callable[[], object]]) -> None:
    first.pop()()  # A greenlet keeps its arguments, and should not keep a request.
    while len(_idle) < _MOST_IDLE:
        _idle.append(Waiter())
        _idle[-1].get()()


def side_by_side(work: Callable[[T], R], items: Iterable[T], most: int) -> list[R]:
    """Like `map`, with up to `most` calls waiting at once. None outlasts it, even if one fails."""
    pending, results, failures = enumerate(items), dict[int, R](), list[Exception]()

    def take_turns() -> None:
        try:
            while not failures and (next_one := next(pending, None)):
                results[next_one[0]] = work(next_one[1])
        except Exception as error:
            failures.append(error)

    others = [gevent.spawn(take_turns) for _ in range(most - 1)]
    try:
        take_turns()
    finally:
        gevent.joinall(others)
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(results))]


class Grouped(Generic[T]):
    """Handles together all the items that arrived while the previous group was being handled."""

    def __init__(
        self,
        handle: Callable[[list[T]], None],
        weigh: Callable[[T], int] = lambda _: 0,
        capacity: int = 1,
    ) -> None:
        self._handle = handle
        self._weigh = weigh
        self._capacity = capacity
        self._groups: list[tuple[list[T], AsyncResult[None]]] = []
        self._latest: AsyncResult[None] | None = None
        self._weight = 0
        self._working = False

    def submit(self, item: T) -> None:
        """Returns when the item's group was handled, or raises what handling it raised."""
        if not self._groups or self._weight >= self._capacity:
            self._latest = AsyncResult()
            self._groups.append(([], self._latest))
            self._weight = 0
        items, done = self._groups[-1]
        items.append(item)
        self._weight += self._weigh(item)
        if not self._working:
            self._working = True
            gevent.get_hub().loop.run_callback(begin, self._work)
        done.get()

    def settle(self) -> None:
        """Waits for the items submitted so far."""
        if self._latest is not None:
            self._latest.wait()

    def _work(self) -> None:
        while self._groups:
            items, done = self._groups.pop(0)
            try:
                self._handle(items)
            except Exception as error:
                done.set_exception(error)
            else:
                done.set(None)
        self._working = False


class Chore:
    """Runs `step` in the background: at an interval, and at once when woken. It outlives errors."""

    def __init__(self, name: str, step: Callable[[], None], interval: float) -> None:
        self.name = name
        self.failure: str | None = None
        self._step = step
        self._interval = interval
        self._woken = Event()
        self._stopped = Event()
        self._greenlet = gevent.spawn(self._repeat)

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        self._greenlet.join()

    def _repeat(self) -> None:
        while True:
            self._woken.wait(self._interval)
            self._woken.clear()
            if self._stopped.is_set():
                return
            try:
                self._step()
            except Exception as error:
                expected = isinstance(error, BusError)
                failure = (
                    str(error) if expected else f"a fault in bus-core ({type(error).__name__})"
                )
                if failure != self.failure:
                    told = failure if expected else origin(error)
                    logger.error("The %s failed: %s", self.name, told)
                self.failure = failure
                self._stopped.wait(1)
            else:
                self.failure = None
