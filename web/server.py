"""Serves the app with Granian: a supervising process, and one worker that owns the store root."""

import contextlib
import gc
import logging
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from granian import Granian
from granian.constants import HTTPModes, Interfaces, PyRuntimes
from granian.log import LogLevels

from bus_core import disk
from bus_core.errors import BusError, CannotStartError
from bus_core.settings import Settings, parse_address

if TYPE_CHECKING:
    from flask import Flask

    from bus_core.bus import Bus

logger = logging.getLogger("bus_core.server")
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


def _start_worker(settings: Settings) -> "Flask":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("bus_core").setLevel(settings.log_level.upper())
    # The supervisor stays small by never importing these.
    import gevent  # noqa: PLC0415

    from bus_core.bus import Bus  # noqa: PLC0415

    from .app import create_app  # noqa: PLC0415
    from .idle import IdleExit  # noqa: PLC0415

    # The journal's and the archiver's threads need the GIL often and briefly.
    sys.setswitchinterval(0.0005)
    try:
        bus = Bus(settings)
    except BusError as error:
        sys.exit(f"Error: {error}")
    app = create_app(bus)
    gc.freeze()
    gevent.spawn(_stop_on_signal, bus)
    if settings.idle_exit:
        app.wsgi_app = IdleExit(app.wsgi_app, settings.idle_exit)  # type: ignore[method-assign]
    logger.info("Serving %s at %s", settings.root, settings.url)
    return app


def _die_with_parent() -> None:
    """Granian's worker would outlive a killed supervisor. All that was acknowledged is on disk."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _stop_on_signal(bus: "Bus") -> None:
    """Runs once Granian has set its handlers, and goes before them."""
    import gevent.event  # noqa: PLC0415

    asked = gevent.event.Event()
    stop_granian = signal.getsignal(signal.SIGTERM)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        gevent.signal_handler(number, asked.set)
    asked.wait()
    try:
        bus.stop()
        gevent.sleep(0.1)
        gevent.idle()  # The readers that were woken have now been answered.
        bus.close()
        logger.info("Stopped")
    finally:
        if callable(stop_granian):
            stop_granian(signal.SIGTERM, None)
