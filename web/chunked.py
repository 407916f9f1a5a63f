"""Reads a body that has no Content-Length.

Granian's `read(size)` takes a broken upload for a finished one, which would store half a message.
Its `read()` gives all of the body or nothing, but has no limit and shows no progress. So we call
`read()`, and stop it by the one thing that can be seen meanwhile: the growth of the process.
"""

from contextlib import closing
from wsgiref.types import InputStream

import gevent
import psutil

from bus_core.errors import InvalidRequestError, TooLargeError
from bus_core.units import format_size

_LOOK_INTERVAL = 0.01
_OTHERS_GROWTH = 128 << 20


def read_chunked(stream: InputStream, most: int) -> bytes:
    """The result may be longer than `most`."""
    reader, memory = gevent.getcurrent(), psutil.Process().memory_info
    ceiling = memory().rss + most + _OTHERS_GROWTH

    def look() -> None:
        if memory().rss > ceiling:
            reader.throw(
                TooLargeError(
                    "The chunked body seems larger than max_request_size "
                    f"({format_size(most)}). Send it in parts, or with a Content-Length."
                )
            )

    with closing(gevent.get_hub().loop.timer(_LOOK_INTERVAL, _LOOK_INTERVAL)) as timer:
        timer.start(look)
        body: bytes = stream.read()
    if not body:
        raise InvalidRequestError(
            "The chunked body broke off, or is empty; send an empty one with Content-Length: 0. "
            "Nothing was stored."
        )
    return body
