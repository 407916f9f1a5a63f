"""Serves the app with Granian: a supervising process, and one worker that owns the store root."""

import contextlib
import os
import resource
import signal
import socket
from functools import partial
from pathlib import Path
from wsgiref.types import WSGIApplication

from granian import Granian
from granian.constants import HTTPModes, Interfaces, PyRuntimes
from granian.log import LogLevels

from bus_core import disk
from bus_core.errors import CannotStartError
from bus_core.no_pandas import keep_pandas_out
from bus_core.settings import Settings, parse_address

_SPARE_CONNECTIONS = 4096
_KILL_AFTER = 10


def serve(settings: Settings) -> None:
    """Runs until SIGTERM or SIGINT."""
    # The worker locks the data. This lock keeps a second server from taking over the address.
    with disk.lock_root(settings.root, "serve.lock"):
        _supervise(settings)


def _supervise(settings: Settings) -> None:
    address = parse_address(settings.address)
    if isinstance(address, Path):
        address.unlink(missing_ok=True)
    else:
        _check_port(*address)
    with contextlib.suppress(ValueError):  # macOS has an unlimited hard limit that it refuses.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2
        )
    host, port = ("", 0) if isinstance(address, Path) else address
    server = Granian(
        "bus-core",
        address=host,
        port=port,
        uds=address if isinstance(address, Path) else None,
        interface=Interfaces.WSGI,
        py_runtime=PyRuntimes.gevent,
        http=HTTPModes.http1,
        websockets=False,
        backlog=_SPARE_CONNECTIONS,
        backpressure=settings.max_waiters + _SPARE_CONNECTIONS,
        workers_kill_timeout=_KILL_AFTER,
        log_level=LogLevels.critical,
    )
    # Granian answers SIGHUP with a second worker, which could not share the store root.
    server.on_startup(lambda: signal.signal(signal.SIGHUP, server.signal_handler_interrupt))
    server.serve(target_loader=partial(_start_worker, settings), wrap_loader=False)


def _check_port(host: str, port: int) -> None:
    """Granian sets SO_REUSEPORT, so it would share a port with another server in silence."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise CannotStartError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another with --address."
        ) from None


def _start_worker(settings: Settings) -> WSGIApplication:
    keep_pandas_out()
    # Imported here, so that the supervisor stays small.
    from .worker import start  # noqa: PLC0415

    return start(settings)
