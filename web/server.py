"""Serves the app with Granian: a supervising process, and one worker that owns the store root."""

import contextlib
import errno
import os
import resource
import shlex
import signal
import socket
import ssl
import sys
import time
from functools import partial
from pathlib import Path
from wsgiref.types import WSGIApplication

import psutil
from granian import Granian
from granian.constants import HTTPModes, Interfaces, PyRuntimes, SSLProtocols
from granian.log import LogLevels

from bus_core import disk
from bus_core.errors import CannotStartError
from bus_core.no_pandas import keep_pandas_out
from bus_core.settings import Settings, parse_address

_SPARE_CONNECTIONS = 4096
_KILL_AFTER = 10
_PORT_PATIENCE = 65


def serve(settings: Settings, pipeline_token: str | None = None) -> None:
    """Runs until SIGTERM or SIGINT."""
    if not settings.is_local:
        _check_tokens(settings)
    # The worker locks the data. This lock keeps a second server from taking over the address.
    with disk.lock_root(settings.root, "serve.lock"):
        _supervise(settings, pipeline_token)


def _check_tokens(settings: Settings) -> None:
    from bus_core.access import keyring  # noqa: PLC0415

    if not keyring.listed(settings.root):
        raise CannotStartError(
            f"Other machines could reach {settings.address}, and this bus has no token. Make one "
            f"with `{keyring.HOW_TO_MAKE_ONE} {shlex.quote(str(settings.root))}`, or listen on "
            "127.0.0.1."
        )


def _tls_files(settings: Settings) -> tuple[Path, Path] | tuple[None, None]:
    if not (settings.tls_cert and settings.tls_key):
        return None, None
    cert, key = Path(settings.tls_cert).expanduser(), Path(settings.tls_key).expanduser()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise CannotStartError(
            f"Cannot use tls_cert {cert} and tls_key {key}: {error.strerror}. They must be a "
            "certificate and its key in PEM, with no passphrase."
        ) from None
    return cert, key


def _supervise(settings: Settings, pipeline_token: str | None) -> None:
    cert, key = _tls_files(settings)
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
        ssl_cert=cert,
        ssl_key=key,
        ssl_protocol_min=SSLProtocols.tls12,
        backlog=_SPARE_CONNECTIONS,
        backpressure=settings.max_waiters + _SPARE_CONNECTIONS,
        workers_kill_timeout=_KILL_AFTER,
        log_level=LogLevels.critical,
    )
    # Granian answers SIGHUP with a second worker, which could not share the store root.
    server.on_startup(lambda: signal.signal(signal.SIGHUP, server.signal_handler_interrupt))
    server.serve(target_loader=partial(_start_worker, settings, pipeline_token), wrap_loader=False)


def _check_port(host: str, port: int) -> None:
    """Granian sets SO_REUSEPORT, so it would share a port with another server in silence."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for attempt in range(_PORT_PATIENCE + 1):
        try:
            socket.create_server((host, port), family=family).close()
        except OSError as error:
            # A port that the system lent to an outgoing connection is held for a minute after it.
            lent = error.errno == errno.EADDRINUSE and not _has_listener(port)
            if not lent or attempt == _PORT_PATIENCE:
                cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
                raise CannotStartError(
                    f"Cannot listen on {host}:{port}: {cause}. Choose another with --address."
                ) from None
            if not attempt:
                print(f"An outgoing connection holds port {port}; waiting for it.", file=sys.stderr)
            time.sleep(1)
        else:
            return


def _has_listener(port: int) -> bool:
    try:
        sockets = psutil.net_connections("tcp")
    except psutil.AccessDenied:
        return True
    return any(s.status == psutil.CONN_LISTEN and s.laddr[1:] == (port,) for s in sockets)


def _start_worker(settings: Settings, pipeline_token: str | None) -> WSGIApplication:
    keep_pandas_out()
    # Imported here, so that the supervisor stays small.
    from .worker import start  # noqa: PLC0415

    return start(settings, pipeline_token)
