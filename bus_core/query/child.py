"""The process that runs queries: `python -m bus_core.query.child SOCKET ROOT`."""

import math
import os
import signal
import socket
import sys
import threading

import duckdb

from bus_core.errors import BusError, InvalidSqlError
from bus_core.no_pandas import keep_pandas_out
from bus_core.query import scans
from bus_core.query.protocol import Channel, Job, Outcome, Refusal
from bus_core.query.sandbox import Sandbox
from bus_core.query.screening import Screened

_NICENESS = 5
_GRACE_SECONDS = 5


def _die_with_server() -> None:
    """The server holds the other end of standard input, and never writes to it."""
    os.read(0, 1)
    os._exit(1)


def _serve(channel: Channel, connection: duckdb.DuckDBPyConnection) -> None:
    try:
        query = Screened(connection, channel.receive(str))
    except duckdb.Error as error:
        raise InvalidSqlError(str(error)) from None
    channel.send(query.needs)
    job: Job = channel.receive(Job)
    # In case the server is gone, and a call that holds the GIL keeps the thread from noticing.
    signal.alarm(math.ceil(min(job.seconds, 1e9)) + _GRACE_SECONDS)
    journals = [channel.receive_rows(query.needs.columns) for _ in job.sources]
    outcome, body = Sandbox(connection, query, job).run(journals)
    channel.send(outcome)
    if isinstance(outcome, Outcome):
        channel.send_bytes(body)


def main(descriptor: str, root: str) -> None:
    threading.Thread(target=_die_with_server, daemon=True).start()
    keep_pandas_out()
    os.nice(_NICENESS)  # Publishing goes first.
    os.chdir(root)  # DuckDB would take `*` or `[` in the root's path for a pattern.
    channel = Channel(socket.socket(fileno=int(descriptor)))
    channel.send_bytes(b"")
    while True:
        with scans.connect() as connection:
            try:
                _serve(channel, connection)
            except BusError as error:
                channel.send(Refusal(error.problem()))
            except (EOFError, ConnectionError):
                return
        signal.alarm(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
