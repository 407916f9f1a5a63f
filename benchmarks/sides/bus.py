"""bus-core, on default settings."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pyarrow as pa

import bus_core
from benchmarks.events import TAG, Bytes
from benchmarks.processes import Running, bus_server
from benchmarks.results import check, repeated, seconds
from benchmarks.sides.side import BatchSide
from benchmarks.traffic import Layout, http_answered, http_head, stamped
from benchmarks.workloads import PLAIN, PREFIX, Columns, Workload
from bus_core import wire
from bus_core.wire import arrow

_pack = msgspec.msgpack.encode
_OPTIONAL = ("key", "id")


def _array(kind: pa.DataType, column: Bytes) -> pa.Array:
    count, width = column.shape
    offsets = np.arange(0, (count + 1) * width, width, dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(column))]
    return pa.Array.from_buffers(kind, count, buffers)


def _header(value: str | bytes) -> bytes:
    """What MessagePack puts before a value of this type and length."""
    return _pack(value)[: -len(value)]


class Bus(BatchSide):
    name = "bus-core"

    def __init__(self, workload: Workload = PLAIN, form: str = wire.ARROW) -> None:
        super().__init__(workload)
        self._form = form

    @contextmanager
    def start(self) -> Iterator[Running]:
        with TemporaryDirectory() as root, ExitStack() as self._process:
            yield self._serve(Path(root))

    def _serve(self, root: Path) -> Running:
        each = ["--store-pattern", f"{{topic}}:{PREFIX}.*"] if self.workload.store_each else []
        return self._process.enter_context(bus_server(*each, folder=root))

    def restart(self) -> None:
        """Afterwards nothing can come from the server's memory."""
        self.client.close()
        self._process.close()
        self.server = self._serve(self.server.folder)
        self.prepare()

    def cold_milliseconds(self, work: Callable[[], object]) -> list[float]:
        """Each time on a server that has just started, since a repeat would come from a cache."""

        def once() -> float:
            self.restart()
            return 1000 * seconds(work)

        return repeated(once)

    def prepare(self) -> None:
        self.client = self._resources.enter_context(bus_core.connect(self.server.url))

    def count(self) -> int:
        status = self.client.status()
        check("payload bytes", status.bytes, status.messages * self.workload.size)
        return status.messages

    def settle(self) -> None:
        self.client.rotate()
        sealed = self.client.files(state="sealed")
        check("messages in sealed files", sum(file.count for file in sealed), self.count())

    def answered(self, received: bytes) -> bool:
        return http_answered(received)

    def single(self, widths: dict[str, int]) -> Layout:
        target = f"/v1/topics/{PREFIX}{{topic}}?tag={':'.join(TAG)}"
        target += "".join(f"&{name}={{{name}}}" for name in _OPTIONAL if name in widths)
        return [*http_head(target, self.workload.content_type, widths["payload"]), "payload"]

    def encode(self, batches: Iterable[Columns]) -> Iterator[bytes]:
        bodies: dict[str, Callable[[Iterable[Columns]], Iterator[bytes | bytearray]]] = {
            wire.ARROW: self._arrow,
            wire.MSGPACK: self._msgpack,
            wire.NDJSON: self._ndjson,
        }
        for body in bodies[self._form](batches):
            (head,) = http_head("/v1/messages", self._form, len(body))
            assert isinstance(head, bytes)
            yield head + body

    def _arrow(self, batches: Iterable[Columns]) -> Iterator[bytearray]:
        """The stream is made once. Each batch's values are then written over its buffers."""
        count, stream, places = self.workload.batch, bytearray(), {}
        for columns in batches:
            if not stream:
                stream = bytearray(arrow.encode(self._record_batch(columns)))
                batch = pa.ipc.open_stream(pa.py_buffer(stream)).read_next_batch()
                for name, column in columns.items():
                    start = batch[name].buffers()[2].address - pa.py_buffer(stream).address
                    size = count * batch[name][0].as_buffer().size
                    values = np.frombuffer(stream, np.uint8, size, start)
                    places[name] = values.reshape(count, -1)[:, -column.shape[1] :]
            for name, place in places.items():
                place[:] = columns[name]
            yield stream

    def _record_batch(self, columns: Columns) -> pa.RecordBatch:
        count = self.workload.batch
        prefix = np.tile(np.frombuffer(PREFIX.encode(), np.uint8), (count, 1))
        named = columns | {"topic": np.hstack([prefix, columns["topic"]])}
        arrays = {
            name: _array(pa.binary() if name == "payload" else pa.string(), column)
            for name, column in named.items()
        }
        arrays["tags"] = pa.repeat(pa.scalar([TAG], pa.map_(pa.string(), pa.string())), count)
        arrays["content_type"] = pa.repeat(self.workload.content_type, count)
        return pa.record_batch(arrays)

    def _msgpack(self, batches: Iterable[Columns]) -> Iterator[bytes]:
        def layout(widths: dict[str, int]) -> Layout:
            constant = {"tags": dict([TAG]), "content_type": self.workload.content_type}
            parts: list[bytes | str] = [bytes([0x80 + len(constant) + len(widths)])]
            parts.append(_pack(constant)[1:])
            for name, width in widths.items():
                lead = PREFIX if name == "topic" else ""
                blank = bytes(width) if name == "payload" else lead + " " * width
                parts += [_pack(name), _header(blank), lead.encode(), name]
            return parts

        for rows in stamped(layout, batches):
            yield b"\xdc" + len(rows).to_bytes(2) + rows.data

    def _ndjson(self, batches: Iterable[Columns]) -> Iterator[bytes]:
        def layout(widths: dict[str, int]) -> Layout:
            parts: list[bytes | str] = [b'{"topic":"', PREFIX.encode(), "topic"]
            for name in _OPTIONAL:
                parts += [f'","{name}":"'.encode(), name] if name in widths else []
            return [
                *parts,
                b'","tags":',
                msgspec.json.encode(dict([TAG])),
                b',"data":',
                "payload",
                b"}\n",
            ]

        return (rows.tobytes() for rows in stamped(layout, batches))
