"""Shares files out among Spark's tasks: big ones are split, tiny ones grouped. No I/O."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from bus_core.bodies import FileInfo

PARTITION_BYTES = 128 << 20
PARTITION_FILES = 200


class Part(NamedTuple):
    """The rows of a file from seq `first` to `last`."""

    file: FileInfo
    first: int
    last: int

    @property
    def opens_file(self) -> bool:
        return self.first <= max(self.file.first_seq, self.file.floor_seq)

    @property
    def whole(self) -> bool:
        return self.opens_file and self.last >= self.file.last_seq

    def within(self, file: FileInfo) -> "Part | None":
        """What a file, as it is now, still holds of this part."""
        first = max(self.first, file.first_seq, file.floor_seq)
        last = min(self.last, file.last_seq)
        return Part(file, first, last) if file.store == self.file.store and first <= last else None


def share_out(files: Iterable[FileInfo], rows: int) -> Iterator[list[Part]]:
    """Groups of parts, each of about `rows` rows at most. Every unexpired row is in one part."""
    group: list[Part] = []
    load = 0.0
    for file in files:
        first = max(file.first_seq, file.floor_seq)
        span = file.last_seq + 1 - first
        if span <= 0 or not file.count:
            continue
        weight = max(file.count / rows, file.bytes / PARTITION_BYTES, 1 / PARTITION_FILES)
        if weight > 1:
            pieces = min(math.ceil(weight), span)
            edges = [first + span * index // pieces for index in range(pieces + 1)]
            yield from ([Part(file, start, stop - 1)] for start, stop in pairwise(edges))
            continue
        if load + weight > 1 + 1e-9:
            yield group
            group, load = [], 0
        group.append(Part(file, first, file.last_seq))
        load += weight
    if group:
        yield group
