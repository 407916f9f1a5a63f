"""What the server and its child say to each other.

The child opens with an empty frame. Then, for each query, the server sends its text and gets
`Needs`; it sends a `Job` and each table's rows from the journal, and gets an `Outcome` and a body.
A `Refusal` or `Suspects` may come in place of an answer, and ends the exchange.
"""

import socket
from collections.abc import Iterable
from datetime import date
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Struct

from bus_core.errors import BusError, LimitReachedError, Problem
from bus_core.schema import MESSAGES
from bus_core.units import format_size

STORED = MESSAGES.append(pa.field("store", pa.string()))
USERS_TABLE, SYSTEM_TABLE, REPORTS = "messages", "system_messages", "reports"


class Needs(Struct, tag=True):
    """The tables that a query names, and the columns of STORED that it may read."""

    tables: set[str]
    columns: list[str]


class FilePart(Struct, array_like=True, gc=False):
    """`bounds` are set if it has rows to leave out by seq."""

    path: str
    store: str
    count: int
    payload_bytes: int
    envelope_bytes: int
    bounds: tuple[int, int] | None
    mixed: bool
    """Whether it also holds topics that the caller may not see."""


class Damage(Struct):
    store: str
    topics: list[str]
    detail: str


class Source(Struct):
    """The files of one table of messages. Of the mixed ones, `topics` may be seen."""

    name: str
    files: list[FilePart] = []
    topics: list[str] = []
    damaged: list[Damage] = []


class Job(Struct):
    sources: list[Source]
    reports: dict[str, dict[date, str]]
    """By name and day, the path of each report that the caller may see."""
    form: str
    max_rows: int
    zone: str
    memory: int
    seconds: float
    frugal: bool
    """Whether to go slowly, holding few payloads at once."""


class Outcome(Struct, tag=True):
    types: list[str]
    truncated: bool


class Suspects(Struct, tag=True):
    """By path, why files could not be read."""

    causes: dict[str, str]


class Refusal(Struct, tag=True):
    problem: Problem


def out_of_memory(memory: int) -> LimitReachedError:
    return LimitReachedError(
        f"The query needs more than sql_memory ({format_size(memory)}). Select fewer columns or "
        "rows, or raise the limit."
    )


class Channel:
    """Frames on a blocking socket."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._reader = connection.makefile("rb")

    def send_bytes(self, frame: bytes | pa.Buffer) -> None:
        self._socket.sendall(len(frame).to_bytes(8))
        if len(frame):
            self._socket.sendall(frame)

    def receive_bytes(self) -> bytes:
        size = int.from_bytes(head := self._reader.read(8))
        if len(head) < 8 or len(frame := self._reader.read(size)) < size:
            raise EOFError
        return frame

    def send(self, message: object) -> None:
        self.send_bytes(msgspec.msgpack.encode(message))

    def receive(self, kind: Any) -> Any:
        return msgspec.msgpack.decode(self.receive_bytes(), type=kind)

    def answer(self, kind: Any) -> Any:
        """Raises the child's error, if that is what comes."""
        if isinstance(message := self.receive(kind | Refusal), Refusal):
            raise BusError.of(message.problem)
        return message

    def send_rows(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self.send_bytes(batch.serialize())
        self.send_bytes(b"")

    def receive_rows(self, columns: list[str]) -> pa.Table:
        schema, frames = schema_of(columns), iter(self.receive_bytes, b"")
        batches = [pa.ipc.read_record_batch(pa.py_buffer(frame), schema) for frame in frames]
        return pa.Table.from_batches(batches, schema)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


def schema_of(columns: list[str]) -> pa.Schema:
    return pa.schema([STORED.field(name) for name in columns])
