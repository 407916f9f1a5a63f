"""An event log for one machine. `connect` and `connect_async` give a client."""

import os
from typing import TYPE_CHECKING

from bus_core.client.blocking import Client, connect
from bus_core.errors import BusError
from bus_core.message import Draft, Message

if TYPE_CHECKING:
    from bus_core.client.asynchronous import AsyncClient

__all__ = ["BusError", "Client", "Draft", "Message", "connect", "connect_async"]


def connect_async(
    where: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    timeout: float = 60,
    retry_for: float = 30,
    ca: str | os.PathLike[str] | None = None,
) -> "AsyncClient":
    """As `connect`, for asyncio."""
    from bus_core.client.asynchronous import AsyncClient  # noqa: PLC0415

    return AsyncClient(where, token, timeout, retry_for, ca)
