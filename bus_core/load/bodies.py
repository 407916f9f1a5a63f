"""What a load generator asks the server before it starts."""

from msgspec import Struct


class Destination(Struct):
    """A topic's store. It is `capped` if it has a max_messages or a max_bytes."""

    store: str
    capped: bool
