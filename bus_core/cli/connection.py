"""How a client command reaches the server."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from bus_core.client.blocking import Client, connect
from bus_core.client.endpoint import DEFAULT_URL, Endpoint
from bus_core.client.protocol import Call
from bus_core.errors import BusError, UnreachableError

_LIKE_A_HOST = re.compile(r"[\w-]+|(localhost|[\w-]+([.:][\w-]+)+)(/.*)?")

url_option = click.option(
    "--url",
    metavar="URL",
    help=f"The server, or a bus's directory.  [default: BUS_URL, or {DEFAULT_URL}]",
)


def _reach(bus: Client) -> None:
    """A server that was never there is a mistake to report now; one that leaves may come back."""
    retry_for, bus.retry_for = bus.retry_for, 0
    try:
        bus.send(Call("GET", "/healthz", bool))
    except BusError as error:
        if isinstance(error, UnreachableError):
            raise
    bus.retry_for = retry_for


def _check_folder(where: str) -> None:
    """A host with no scheme must not start a new bus, which would take what was meant for it."""
    if _LIKE_A_HOST.fullmatch(where) and not Path(where.partition("/")[0]).exists():
        raise click.UsageError(
            f"{where!r} is not a URL like {DEFAULT_URL}, and there is no such folder. "
            f"To make a bus in a new folder, write ./{where}"
        )


@contextmanager
def reached(url: str | None) -> Iterator[Client]:
    with connect(url) as bus:
        if Endpoint.of(url, None).directory:
            _check_folder(url or os.environ["BUS_URL"])
        else:
            _reach(bus)
        yield bus


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url, and passes the command a client as its first argument."""

    @functools.wraps(command)
    def run(url: str | None, **options: Any) -> None:
        with reached(url) as bus:
            command(bus, **options)

    return url_option(run)
