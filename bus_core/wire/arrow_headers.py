"""Checks what an Arrow stream declares, before Arrow acts on it.

Arrow allocates whatever size a compressed buffer claims, and ends the process at a map with a null
key. PyArrow shows neither in advance, so they are read from the FlatBuffers of Arrow's Message.fbs.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from bus_core.errors import InvalidMessageError
from bus_core.wire.compression import too_large
from bus_core.wire.rules import check_count

_MESSAGE_HEADER = 2
_DICTIONARY_DATA, _DICTIONARY_IS_DELTA = 1, 2
_BATCH_NODES, _BATCH_BUFFERS, _BATCH_COMPRESSION = 1, 2, 3
# Arrow validates a dictionary again with each batch. That takes time but no memory.
_REVALIDATIONS = 16


class _Table(NamedTuple):
    data: bytes
    start: int

    def _number(self, code: str, at: int) -> int:
        number: int = struct.unpack_from(code, self.data, at)[0]
        return number

    def find(self, field: int) -> int:
        """Where a field is, or 0 if it is unset."""
        index, slot = self.start - self._number("<i", self.start), 4 + 2 * field
        offset = self._number("<H", index + slot) if slot < self._number("<H", index) else 0
        return offset and self.start + offset

    def follow(self, at: int) -> "_Table":
        return _Table(self.data, at + self._number("<I", at))

    def pairs(self, field: int) -> list[tuple[int, int]]:
        if not (at := self.find(field)):
            return []
        first = self.follow(at).start + 4
        end = first + 16 * self._number("<I", first - 4)
        return list(struct.iter_unpack("<qq", self.data[first:end]))


def _never_null(kind: pa.DataType, above: int = 0) -> Iterator[bool]:
    """For each array of a column, depth first: whether it is a map's entries or its keys."""
    yield above > 0
    for index in range(kind.num_fields):
        below = 2 if pa.types.is_map(kind) else 0 if index else max(above - 1, 0)
        yield from _never_null(kind.field(index).type, below)


def never_null(schema: pa.Schema) -> list[bool]:
    return [never for field in schema for never in _never_null(field.type)]


def _unpacked_size(batch: _Table, body: pa.Buffer) -> int:
    buffers = batch.pairs(_BATCH_BUFFERS)
    sizes = [length for _, length in buffers]
    if batch.find(_BATCH_COMPRESSION):
        sizes = [max(n, struct.unpack_from("<q", body, at)[0]) for at, n in buffers if n]
    return sum(map(abs, sizes))


def check_headers(stream: bytes, keys: list[bool], most: int) -> None:
    """Raises ValueError, struct.error or Arrow's errors if the stream is malformed.

    `keys` is what `never_null` says of its schema.
    """
    source = pa.BufferReader(stream)
    rows = size = dictionaries = 0
    for message in pa.ipc.MessageReader.open_stream(source):
        if message.type == "schema":
            continue
        root = _Table(message.metadata.to_pybytes(), 0).follow(0)
        header = root.follow(root.find(_MESSAGE_HEADER))
        is_dictionary = message.type == "dictionary"
        batch = header.follow(header.find(_DICTIONARY_DATA)) if is_dictionary else header
        nodes, unpacked = batch.pairs(_BATCH_NODES), _unpacked_size(batch, message.body)
        if is_dictionary:
            if (at := header.find(_DICTIONARY_IS_DELTA)) and header.data[at]:
                size += dictionaries  # A delta is joined to a copy of what came before.
            dictionaries += unpacked
        else:
            check_count(rows := rows + max(nodes[0][0], 0))
            size += dictionaries // _REVALIDATIONS
            if any(never and nulls for never, (_, nulls) in zip(keys, nodes, strict=True)):
                raise InvalidMessageError("A tag's name is null. Nothing was stored.", field="tags")
        if max(size := size + unpacked, max(nodes)[0]) > most:
            raise too_large(most)
    if source.tell() < len(stream):
        raise ValueError("more follows its end; send one stream in a request")
