"""Runs Airflow beside the server, under a supervising process.

The supervisor leads a session of its own and reads a pipe from this process. However this process
ends, the pipe closes and the supervisor stops Airflow. If the supervisor is killed, this side does.
"""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bus_core import days, disk
from bus_core.access.secret import new_secret
from bus_core.client.endpoint import PINNED_CERTIFICATE
from bus_core.settings import Settings

from .home import Home
from .session import end_session


def _own_certificate(settings: Settings) -> str:
    """It may be private, and need not name the address at which this machine finds the server."""
    with suppress(OSError):  # The server says what is wrong with it.
        pem = Path(settings.tls_cert).expanduser().read_text("latin-1") if settings.tls_cert else ""
        if first := re.search("-+BEGIN CERTIFICATE-+[^-]+-+END CERTIFICATE-+", pem):
            return first[0]
    return ""


def _environment(settings: Settings, config: Path | None, token: str) -> dict[str, str]:
    """The DAGs load the same settings as the server did, from the same working directory."""
    connection = {"conn_type": "http", "host": settings.url, "password": token}
    return os.environ | {
        "AIRFLOW_CONN_BUS_DEFAULT": json.dumps(connection),
        PINNED_CERTIFICATE: f"{settings.url}\n{_own_certificate(settings)}",
        "BUS_CONFIG": str(config or os.environ.get("BUS_CONFIG", "")),
        "BUS_ADDRESS": settings.address,
        "BUS_STORE_ROOT": str(settings.root),
        "BUS_TIMEZONE": settings.timezone or "",
        "BUS_UTC_OFFSET": "" if settings.timezone else days.zone_name(settings.zone),
    }


@contextmanager
def airflow_beside(settings: Settings, config: Path | None) -> Iterator[str]:
    """Airflow starts once the server holds the store root, and has stopped when the block ends.

    It gives the token that Airflow will send, for the server to admit.
    """
    disk.lock_root(settings.root).close()  # The Airflow of a running bus must be left alone.
    home, token = Home(settings.root), new_secret()
    listening, held_open = os.pipe()
    supervisor = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.supervisor"],
        stdin=listening,
        env=_environment(settings, config, token),
        start_new_session=True,
    )
    os.close(listening)

    def watch() -> None:
        if status := supervisor.wait():
            end_session(supervisor.pid)
            detail = f"Airflow's supervisor ended with status {status}. Restart `bus up`."
            home.set_state("failed", "", detail)
            print(f"{detail} The bus goes on.", file=sys.stderr, flush=True)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield token
    finally:
        os.close(held_open)
        watcher.join()
        if supervisor.returncode:
            home.clear_state()
