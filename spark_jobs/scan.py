"""Runs a selection in DuckDB, over a file or a page of the live log."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from bus_core.errors import BusError, FileDamagedError, InvalidRequestError
from bus_core.log import duckfile
from bus_core.schema import MESSAGES
from bus_core.statements import literal

from .partitions import Part
from .selection import SQL, Selection

_BATCH_ROWS = 32_768
_WINDOW_BYTES = 64 << 20


class Scanner:
    """One task's DuckDB. It has one thread, since Spark gives a task one core."""

    def __init__(self, selection: Selection, bus: str) -> None:
        self._selection = selection
        self._bus = literal(bus)
        self._duck = duckdb.connect(
            config={"threads": 1, "temp_directory": "", "autoinstall_known_extensions": False}
        )
        self._duck.execute("SET TimeZone = 'UTC'")

    def close(self) -> None:
        self._duck.close()

    @contextmanager
    def attached(self, path: Path, name: str) -> Iterator[None]:
        try:
            self._duck.execute(duckfile.SQL["attach_to_read"].format(path=literal(path)))
            yield
            self._duck.execute("DETACH file")
        except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's errors on as OSError.
            damaged = isinstance(error, duckdb.IOException) or "Corrupt" in str(error)
            kind = FileDamagedError if damaged else BusError
            raise kind(f"DuckDB failed on {name}: {error}") from None

    def extent(self) -> tuple[int, int, int]:
        """The attached file's count of rows, and its first and last seq."""
        [(count, first, last)] = self._duck.execute(SQL["extent"]).fetchall()
        return count, first, last

    def _windows(self, part: Part) -> list[tuple[int, int]]:
        """Ranges of seq whose rows fit in memory, however large the messages are."""
        if not self._selection.wide:
            return [(part.first, part.last)]
        envelope = duckfile.SQL["envelope"]
        sizes = SQL["sizes"].format(first=part.first, last=part.last, envelope=envelope)
        rows = self._duck.sql(sizes).fetchnumpy()
        windows = np.cumsum(rows["size"], dtype=np.int64) // _WINDOW_BYTES
        starts = np.asarray(rows["seq"])[np.flatnonzero(np.diff(windows, prepend=-1))].tolist()
        return list(zip(starts, [seq - 1 for seq in starts[1:]] + [part.last], strict=False))

    def _run(self, query: str) -> pa.RecordBatchReader:
        return self._duck.sql(query).to_arrow_reader(_BATCH_ROWS)

    def part(self, part: Part) -> Iterator[pa.RecordBatch]:
        """Of the attached file."""
        for first, last in self._windows(part):
            yield from self._run(
                SQL["from_file"].format(
                    bus=self._bus,
                    store=literal(part.file.store),
                    day=literal(part.file.day),
                    first=first,
                    last=last,
                    query=self._selection.query,
                )
            )

    def page(self, rows: pa.RecordBatch) -> pa.RecordBatchReader:
        self._duck.register("page", pa.table(rows))
        return self._run(SQL["from_page"].format(bus=self._bus, query=self._selection.query))

    def schema(self) -> pa.Schema:
        """Refuses what only DuckDB can find wrong, such as a JSON path."""
        try:
            return self.page(pa.RecordBatch.from_pylist([], MESSAGES)).read_all().schema
        except duckdb.Error as error:
            raise InvalidRequestError(
                f"DuckDB refuses `fields` or `combine`: {str(error).splitlines()[0]}"
            ) from None
