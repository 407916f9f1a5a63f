"""How a client command reaches the server."""

import functools
from collections.abc import Callable
from typing import Any

import click

from bus_core.client.blocking import Client, connect
from bus_core.client.endpoint import DEFAULT_URL, Endpoint
from bus_core.client.protocol import Call
from bus_core.errors import BusError, UnreachableError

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


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url, and passes the command a client as its first argument."""

    @functools.wraps(command)
    def run(url: str | None, **options: Any) -> None:
        with connect(url) as bus:
            if not Endpoint.of(url, None).directory:
                _reach(bus)
            command(bus, **options)

    return url_option(run)
