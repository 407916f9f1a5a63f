"""The process that keeps Airflow running for `bus up`, until its standard input closes."""

import configparser
import fcntl
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

import bus_core
from bus_core import disk
from bus_core.errors import BusError, UnreachableError
from bus_core.settings import Settings, load_settings

from . import banner
from .components import NO_LOG_SERVER, Component, has_dags, is_healthy
from .home import Home, url_at
from .session import end_session

DEFAULT_PORT = 42080
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 600
_TRIM_EVERY = 3600


class _AirflowError(Exception):
    pass


def _pause(seconds: float) -> None:
    """Exits as soon as `bus up` has gone."""
    if select.select([sys.stdin], [], [], seconds)[0]:
        sys.exit(0)


def _say(text: str, stream: TextIO = sys.stdout) -> None:
    with suppress(OSError):  # The terminal may have been closed.
        print(text, file=stream, flush=True)


def _wait_for_server(settings: Settings) -> None:
    with bus_core.connect(settings.url, timeout=2, retry_for=0) as bus:
        while True:
            _pause(0.1)
            try:
                # A limited BUS_TOKEN is not told the store root.
                if bus.status().store_root in ("", str(settings.root)):
                    return
            except UnreachableError:
                pass
            except BusError:
                return  # Even a refusal shows that it is up.


def _free_port(wanted: int) -> int:
    with socket.create_server(("127.0.0.1", wanted)) as listener:
        return int(listener.getsockname()[1])


def _choose_port(setting: int | None) -> int:
    try:
        return _free_port(DEFAULT_PORT if setting is None else setting)
    except OSError as error:
        if setting is None:
            return _free_port(0)
        raise _AirflowError(
            f"Airflow cannot listen on port {setting}: {os.strerror(error.errno or 0)}. "
            "Free it, or change the `airflow_port` setting."
        ) from None


def _failure(component: Component) -> _AirflowError:
    return _AirflowError(
        f"`airflow {component.name}` ended with status {component.process.returncode}; "
        f"see {component.log}."
    )


def _wait(components: list[Component], done: Callable[[], bool]) -> None:
    """Raises if a component ends first."""
    while not done():
        _pause(0.5)
        for component in components:
            if component.process.poll() is not None:
                raise _failure(component)


def _passed(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() >= end


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._home = Home(settings.root)
        self._url = ""
        self._retry_in = _FIRST_PAUSE

    def run(self) -> None:
        _wait_for_server(self._settings)
        _say(banner.bus_is_up(self._settings))
        disk.make_folder(self._home.path)
        with self._home.lock.open("w") as lock:
            # The supervisor of a killed `bus up` may still be stopping its Airflow.
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                while True:
                    self._run_until_failure()
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                _say("Stopping Airflow.")
                end_session(os.getpid())
                self._home.clear_state()

    def _run_until_failure(self) -> None:
        try:
            running = self._start()
            self._retry_in = _FIRST_PAUSE
            while True:
                self._home.trim_logs()
                _wait(running, _passed(_TRIM_EVERY))
        except (_AirflowError, OSError, configparser.Error) as error:
            detail = f"{error} Airflow starts again in {self._retry_in} s."
        self._home.set_state("failed", self._url, detail)
        _say(f"The pipeline is down, but the bus goes on. {detail}", sys.stderr)
        end_session(os.getpid())
        _pause(self._retry_in)
        self._retry_in = min(self._retry_in * 2, _LONGEST_PAUSE)

    def _start(self) -> list[Component]:
        home, port = self._home, _choose_port(self._settings.airflow_port)
        url = self._url = url_at(port)
        home.configure(port)
        _say(banner.airflow_is_starting(url))
        home.set_state("starting", url, "Migrating Airflow's database.")
        migration = Component(home, "db", "migrate")
        _wait([], lambda: migration.process.poll() is not None)
        if migration.process.returncode:
            raise _failure(migration)
        home.set_state("starting", url, "Starting Airflow's components.")
        running = [
            Component(home, "api-server"),
            Component(home, "dag-processor"),
            Component(home, "triggerer", NO_LOG_SERVER),
        ]
        # A task that is scheduled before the API answers fails.
        _wait(running, lambda: is_healthy(url, "metadatabase") and has_dags(home, url))
        running.append(Component(home, "scheduler", NO_LOG_SERVER))
        _wait(running, lambda: is_healthy(url, "scheduler", "triggerer"))
        _say(banner.airflow_is_up(home, url))
        home.set_state("running", url, "Airflow is running.")
        return running


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    os.nice(5)  # Publishers come first.
    Supervisor(load_settings()).run()
