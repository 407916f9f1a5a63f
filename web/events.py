"""Server-sent events. An event's id is the cursor just after it, so any cut can be resumed."""

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from bus_core import codec
from bus_core.errors import BusError
from bus_core.log.cursor import Cursor
from bus_core.wire.encode import json_messages

RETRY = b"retry: 1000\n"
END = b"event: end\ndata: {}\n\n"
_json = msgspec.json.Encoder().encode


def heartbeat(cursor: Cursor) -> bytes:
    """A browser takes the id, and fires no event."""
    return f": heartbeat\nid: {cursor}\n\n".encode()


def gap(cursor: Cursor) -> bytes:
    return f'event: gap\nid: {cursor}\ndata: {{"gap":true}}\n\n'.encode()


def problem(error: BusError) -> bytes:
    return b"event: problem\ndata: %b\n\n" % codec.to_json(error.problem())


def messages(batch: pa.RecordBatch, before: Cursor, after: Cursor, *, exact: bool) -> bytes:
    """A page, which was read from `before` and reaches `after`."""
    listed = json_messages(batch, exact=exact)
    snapshot_end = before.snapshot[0] if before.snapshot else 0
    cursors = [
        replace(after, after=m.seq, snapshot=before.snapshot if m.seq < snapshot_end else None)
        for m in listed[:-1]
    ]
    return b"".join(
        b"id: %b\ndata: %b\n\n" % (str(cursor).encode(), _json(message))
        for cursor, message in zip([*cursors, after], listed, strict=True)
    )
