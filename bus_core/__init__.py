"""An event log for one machine. `connect` gives a client."""

from bus_core.client.blocking import Client, connect
from bus_core.errors import BusError
from bus_core.message import Draft, Message

__all__ = ["BusError", "Client", "Draft", "Message", "connect"]
