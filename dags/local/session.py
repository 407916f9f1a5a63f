"""Ends all the processes of a session. Airflow's tasks and Spark's workers leave their groups."""

import os
import time
from contextlib import suppress

import psutil

_GRACE = 6


def _members(session: int) -> set[psutil.Process]:
    """With their descendants, since a BashOperator starts a session of its own."""
    found = set()
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == session:
                found |= {process, *process.children(recursive=True)}
    return found


def _alive(processes: set[psutil.Process]) -> set[psutil.Process]:
    alive = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.add(process)
    return alive - {psutil.Process()}


def end_session(session: int) -> None:
    """Asks first, then kills. The calling process is spared."""
    deadline = time.monotonic() + _GRACE
    asked: set[psutil.Process] = set()
    while left := _alive(asked | _members(session)):
        late = time.monotonic() > deadline
        for process in left if late else left - asked:
            with suppress(psutil.Error):
                process.kill() if late else process.terminate()
        asked = left
        time.sleep(0.1)
