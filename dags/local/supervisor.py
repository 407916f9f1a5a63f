"""The process that keeps Airflow running for `bus up`, until its standard input closes."""

import configparser
import fcntl
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import TextIO

import bus_core
from bus_core import disk
from bus_core.errors import BusError, UnreachableError
from bus_core.settings import Settings, load_settings

from . import banner
from .components import COMPONENTS, Component, is_ready
from .home import Home, url_at
from .session import end_session

DEFAULT_PORT = 42080
_FIRST_PAUSE, _LONGEST_PAUSE = 15, 600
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
                if bus.status().store_root == str(settings.root):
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
        with (self._home.path / "lock").open("w") as lock:
            # The supervisor of a killed `bus up` may still be stopping its Airflow.
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                while True:
                    self._run_until_failure()
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                end_session(os.getpid())
                self._home.clear_state()

    def _run_until_failure(self) -> None:
        try:
            self._watch(self._start())
        except (_AirflowError, OSError, configparser.Error) as error:
            detail = f"{error} Airflow starts again in {self._retry_in} s."
        self._home.set_state("failed", self._url, detail)
        _say(f"The pipeline is down, but the bus goes on. {detail}", sys.stderr)
        end_session(os.getpid())
        _pause(self._retry_in)
        self._retry_in = min(self._retry_in * 2, _LONGEST_PAUSE)

    def _start(self) -> list[Component]:
        home, port = self._home, _choose_port(self._settings.airflow_port)
        self._url = url_at(port)
        home.configure(port)
        _say(banner.airflow_is_starting(self._url))
        home.set_state("starting", self._url, "Migrating Airflow's database.")
        migration = Component(home, "db", "migrate")
        while migration.process.poll() is None:
            _pause(0.1)
        if migration.process.returncode:
            raise _failure(migration)
        home.set_state("starting", self._url, "Starting Airflow's components.")
        return [Component(home, *command) for command in COMPONENTS]

    def _watch(self, components: list[Component]) -> None:
        ready, trim_at = False, 0.0
        while True:
            if time.monotonic() >= trim_at:
                self._home.trim_logs()
                trim_at = time.monotonic() + _TRIM_EVERY
            _pause(0.5)
            for component in components:
                if component.process.poll() is not None:
                    raise _failure(component)
            if not ready and (ready := is_ready(self._home, self._url)):
                _say(banner.airflow_is_up(self._home, self._url))
                self._home.set_state("running", self._url, "Airflow is running.")
                self._retry_in = _FIRST_PAUSE


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    os.nice(5)  # Publishers come first.
    Supervisor(load_settings()).run()
