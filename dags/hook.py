"""Reaches a bus through an Airflow connection."""

import logging
from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, Connection, Context

import bus_core
from bus_core import Client, Message
from bus_core.client.reading import LONG_POLL
from bus_core.errors import UnreachableError

if TYPE_CHECKING:
    from bus_core.client.asynchronous import AsyncClient

logger = logging.getLogger(__name__)
DEFAULT_CONNECTION = "bus_default"
_SCHEMES = ("http", "https")


def url_of(connection: Connection) -> str:
    """The host may be a whole URL. The schema is a path or, as for Airflow's HTTP, a scheme."""
    host, schema = (connection.host or "").rstrip("/"), connection.schema or ""
    if not host:
        raise ValueError(
            f"The connection {connection.conn_id!r} has no host; "
            "set it to the bus's URL, like http://localhost:42000."
        )
    if host.startswith("unix:"):
        return host
    scheme, _, rest = host.rpartition("://")
    if not scheme:
        scheme = "https" if "https" in (schema, connection.conn_type) else "http"
        rest = f"[{rest}]" if rest.count(":") > 1 and "[" not in rest else rest
    address, _, path = rest.partition("/")
    if connection.port and not address.rpartition("]")[2].count(":"):
        address += f":{connection.port}"
    return f"{scheme}://{address}/{path or ('' if schema in _SCHEMES else schema)}".rstrip("/")


class BusHook(BaseHook):
    """The connection's host says where the bus is, and its password is the token."""

    def __init__(self, conn_id: str = DEFAULT_CONNECTION) -> None:
        super().__init__()
        self.conn_id = conn_id

    def get_conn(self) -> Client:
        connection = self.get_connection(self.conn_id)
        return bus_core.connect(url_of(connection), token=connection.password)

    async def aget_conn(self) -> "AsyncClient":
        connection = await self.aget_connection(self.conn_id)
        return bus_core.connect_async(url_of(connection), token=connection.password)

    def environment(self) -> dict[str, str]:
        """The variables that point the `bus` command at this bus."""
        connection = self.get_connection(self.conn_id)
        token = {"BUS_TOKEN": connection.password} if connection.password else {}
        return {"BUS_URL": url_of(connection)} | token


async def arrival(bus: "AsyncClient", wanted: dict[str, Any], start: str) -> str:
    """Waits for a message, however long the bus is away. Returns a place just before it."""
    while True:
        try:
            page = await bus.page(**wanted, start=start, limit=1, wait=LONG_POLL)
        except UnreachableError as error:
            logger.warning("%s Trying again.", error)
            continue
        if page.rows:
            return start
        start = page.cursor


def triggering_messages(context: Context) -> Iterator[Message]:
    """The messages that started this run through a `bus_asset`, in order. A retry gets the same."""
    events = chain.from_iterable(context["triggering_asset_events"].values())
    payloads: list[Any] = [event.extra.get("payload") for event in events]
    spans = [
        payload["bus"] for payload in payloads if isinstance(payload, dict) and "bus" in payload
    ]
    for span in sorted(spans, key=itemgetter("last_seq")):
        with BusHook(span["conn_id"]).get_conn() as bus:
            until = f"seq:{span['last_seq'] + 1}"
            yield from bus.read(**span["filter"], start=span["start"], until=until, follow=False)
