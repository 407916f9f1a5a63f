"""The server's hold on its child processes: waiting for them, and ending them at a limit."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import gevent
import psutil
from gevent.lock import Semaphore

from bus_core.errors import BusError, LimitReachedError, OverloadedError, ShuttingDownError
from bus_core.query.protocol import Channel, out_of_memory
from bus_core.settings import Settings
from bus_core.threads import Threads
from bus_core.units import format_duration

R = TypeVar("R")
AT_ONCE = 2
_LOOK_INTERVAL = 0.02
_START_PATIENCE = 60
_STOPPING = "The server is stopping. Retry shortly."
_IDLE_BYTES = 256 << 20
"""What a child may hold besides its query. One that keeps more afterwards is not kept."""


class Worker:
    def __init__(self, root: Path) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", "bus_core.query.child", str(theirs.fileno()), root],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._channel = Channel(ours)
        self._thread = Threads(1)
        self._ended_by: BusError | None = None
        self._ready = False
        self.between_queries = True

    @property
    def alive(self) -> bool:
        return not self._ended_by and self.memory() > 0

    def memory(self) -> int:
        with suppress(psutil.Error):
            return self._process.memory_info().rss
        return 0

    def talk(self, work: Callable[[Channel], R], watch: Callable[[], BusError | None]) -> R:
        """Runs `work` in a real thread. If `watch` gives an error, the child is ended with it."""

        def look() -> None:
            gevent.sleep(_LOOK_INTERVAL)
            while not (error := watch()):
                gevent.sleep(_LOOK_INTERVAL)
            self.kill(error)

        watcher = gevent.spawn(look)
        try:
            return self._thread.run(work, self._channel)
        except (EOFError, OSError):
            cause = self.kill(BusError("The query's process ended. See the server's log."))
            self._thread.run(self._process.wait)  # Its files are free before their pins are.
            raise cause from None
        finally:
            watcher.kill(block=False)

    def await_start(self) -> None:
        if not self._ready:
            patience = time.monotonic() + _START_PATIENCE
            late = OverloadedError("The process for queries did not start in time.")
            self.talk(Channel.receive_bytes, lambda: late if time.monotonic() > patience else None)
            self._ready = True

    def kill(self, cause: BusError) -> BusError:
        """Returns the first cause that it was given."""
        self._ended_by = self._ended_by or cause
        with suppress(psutil.Error):
            self._process.kill()
        return self._ended_by

    def close(self) -> None:
        self.kill(ShuttingDownError(_STOPPING))
        self._thread.run(self._process.communicate)
        self._thread.close()
        self._channel.close()


class Turn:
    """One query's use of a worker, within the limits."""

    def __init__(self, worker: Worker, settings: Settings, seconds: float) -> None:
        self._worker = worker
        self._settings = settings
        self._deadline = time.monotonic() + seconds
        self.given_bytes = 0
        """Of the journal's rows, which do not count as the query's memory."""

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """For work that is the server's, and not the query's."""
        began = time.monotonic()
        yield
        self._deadline += time.monotonic() - began

    @property
    def ended(self) -> bool:
        return not self._worker.alive

    def too_slow(self) -> LimitReachedError:
        return LimitReachedError(
            f"The query took longer than sql_timeout ({format_duration(self._settings.sql_timeout)}"
            "). Narrow it, or raise the limit."
        )

    def _watch(self) -> BusError | None:
        if self._worker.memory() > self._settings.sql_memory + self.given_bytes + _IDLE_BYTES:
            return out_of_memory(self._settings.sql_memory)
        return None if self.seconds_left else self.too_slow()

    def talk(self, work: Callable[[Channel], R], *, last: bool = False) -> R:
        """The child's refusal ends an exchange, as its `last` step does."""
        worker = self._worker
        worker.between_queries = False
        try:
            answer = worker.talk(work, self._watch)
        except BusError:
            worker.between_queries = True
            raise
        worker.between_queries = last
        return answer


class Workers:
    """They start with the first query or with `warm`, and stay for the next."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._places = Semaphore(AT_ONCE)
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._stopped = False

    def warm(self) -> None:
        """Starts one if there is none, without waiting for it."""
        if not (self._idle or self._busy or self._stopped):
            with suppress(OverloadedError):  # A query tries again, and reports it.
                self._idle.append(self._start())

    @contextmanager
    def turn(self, seconds: float) -> Iterator[Turn]:
        if not self._places.acquire(timeout=self._settings.sql_timeout):
            raise OverloadedError(f"{AT_ONCE} queries are running already. Retry shortly.")
        worker = None
        try:
            while self._idle and not self._idle[-1].alive:
                self._idle.pop().close()
            if self._stopped:
                raise ShuttingDownError(_STOPPING)
            worker = self._idle.pop() if self._idle else self._start()
            self._busy.add(worker)
            worker.await_start()
            yield Turn(worker, self._settings, seconds)
        finally:
            if worker:
                self._release(worker)
            self._places.release()

    def _start(self) -> Worker:
        try:
            return Worker(self._settings.root)
        except OSError as error:
            raise OverloadedError(f"The process for queries cannot start: {error}.") from None

    def _release(self, worker: Worker) -> None:
        self._busy.remove(worker)
        if worker.alive and worker.between_queries and worker.memory() < _IDLE_BYTES:
            self._idle.append(worker)
        else:
            worker.close()

    def stop(self) -> None:
        """Ends the running queries."""
        self._stopped = True
        for worker in self._busy:
            worker.kill(ShuttingDownError(_STOPPING))

    def close(self) -> None:
        self.stop()
        while self._busy:
            gevent.sleep(_LOOK_INTERVAL)
        while self._idle:
            self._idle.pop().close()
