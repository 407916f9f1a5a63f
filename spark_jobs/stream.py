"""Follows the live log in Structured Streaming.

An offset holds each bus's latest span, start included, so that a batch that Spark runs again after
a crash has the same messages even if it was the first and began at `now`.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import ReadLimit, SupportsTriggerAvailableNow

from bus_core import Client
from bus_core.client.reading import Page
from bus_core.errors import ConflictError, InvalidRequestError
from bus_core.log.cursor import Cursor, parse_start
from bus_core.log.filter import parse_tags

from .options import Options
from .origins import Server, servers
from .scan import Scanner
from .selection import Selection

Offset = dict[str, Any]
_IDLE_WAIT = 0.25
_MOST_PARTITION_ROWS = 250_000


class Span(msgspec.Struct):
    """What lies between two cursors. The first matching message has the seq `first`."""

    start: str
    end: str
    first: int = 0


@dataclass
class Stretch(InputPartition):
    server: Server
    start: str
    last: int


def _offset(spans: list[Span]) -> Offset:
    return {"buses": msgspec.to_builtins(spans)}


def _cursor(text: str) -> Cursor:
    cursor = parse_start(text, 0)
    assert isinstance(cursor, Cursor)
    return cursor


def _first_seq(page: Page) -> int:
    return int(page.arrow()["seq"][0].as_py())


class LogReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, options: Options, schema: pa.Schema) -> None:
        in_files = {"store", "day"} & {name.lower() for name in options.columns or ()}
        if options.path or options.day or options.until or in_files:
            raise InvalidRequestError(
                "A stream follows a server's log, which has no folder, `day`, `until` or `store`."
            )
        if (options.start or "").startswith("last:"):
            raise InvalidRequestError("A stream starts at earliest, now, a time, or seq:N.")
        self._options = options
        self._schema = schema
        self._selection = Selection.of(options)
        self._servers = servers(options)
        self._filter: dict[str, Any] = {"tags": dict(parse_tags(options.tags)), "key": options.key}
        self._clients: dict[str, Client] = {}
        self._ends: dict[str, int] = {}
        self._searched: dict[str, tuple[str, str]] = {}
        """For each bus, two cursors with nothing that matches between them."""

    def _page(self, server: Server, start: str, wait: float = 0) -> Page:
        if server.name not in self._clients:
            self._clients[server.name] = server.connect()
        bus = self._clients[server.name]
        return bus.page(self._options.topics, start=start, limit=1, wait=wait, **self._filter)

    def _note_gap(self, server: Server) -> None:
        if self._options.on_gap == "fail":
            raise ConflictError(
                f"Messages were erased or expired on {server.name} before this stream read them. "
                "Set the option on_gap to skip to go on without them."
            )

    def initialOffset(self) -> Offset:  # noqa: N802
        spans = []
        for server in self._servers:
            start = self._options.start or "earliest"
            page = self._page(server, start)
            if page.gap and start.startswith(("seq:", "topic_seq:", "c_")):
                self._note_gap(server)
            cursor = _cursor(page.cursor)
            start = str(replace(cursor, after=_first_seq(page) - 1) if page.rows else cursor)
            spans.append(Span(start, start))
        return _offset(spans)

    def prepareForTriggerAvailableNow(self) -> None:  # noqa: N802
        self._ends = {s.name: _cursor(self._page(s, "now").cursor).after for s in self._servers}

    def _spans(self, offset: Offset) -> list[Span]:
        spans = msgspec.convert(offset["buses"], list[Span])
        if len(spans) != len(self._servers):
            raise InvalidRequestError(
                f"The checkpoint is of {len(spans)} buses, and `url` names {len(self._servers)}."
            )
        return spans

    def _following(self, server: Server, span: Span, wait: float) -> Span:
        """The next span, or the same one if nothing has come."""
        since, reached = self._searched.get(server.name, ("", ""))
        start = reached if since == span.end else span.end
        page = self._page(server, start, wait)
        if page.gap:
            self._note_gap(server)
        if not page.rows:
            self._searched[server.name] = (span.end, page.cursor)
            return span
        first, head = _first_seq(page), _cursor(self._page(server, "now").cursor)
        end = self._ends.get(server.name, head.after)
        last = min(end, first - 1 + self._options.max_batch_rows)
        return Span(start, str(replace(head, after=last)), first) if first <= last else span

    def latestOffset(self, start: Offset, limit: ReadLimit) -> Offset:  # noqa: N802
        # Spark asks again at once when nothing has come. Waiting on one bus would delay the others.
        spans = list(zip(self._servers, self._spans(start), strict=True))
        following = [self._following(server, span, 0) for server, span in spans]
        if not self._ends and following == [span for _, span in spans]:
            following = [self._following(*pair, _IDLE_WAIT / len(spans)) for pair in spans]
        return _offset(following)

    def partitions(self, start: Offset, end: Offset) -> list[InputPartition]:
        step = min(self._options.partition_rows, _MOST_PARTITION_ROWS)
        stretches: list[InputPartition] = []
        for server, done, span in zip(
            self._servers, self._spans(start), self._spans(end), strict=True
        ):
            if span != done and span.first:
                cursor = _cursor(span.end)
                edges = [*range(span.first - 1, cursor.after, step), cursor.after]
                for after, last in pairwise(edges):
                    begin = span.start if after < span.first else str(replace(cursor, after=after))
                    stretches.append(Stretch(server, begin, last))
        return stretches

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        assert isinstance(partition, Stretch)
        server = partition.server
        with server.connect() as bus, closing(Scanner(self._selection, server.name)) as scanner:
            for page in bus.pages(
                self._options.topics,
                start=partition.start,
                until=f"seq:{partition.last + 1}",
                follow=False,
                on_gap=partial(self._note_gap, server),
                **self._filter,
            ):
                if page.rows:
                    yield from (batch.cast(self._schema) for batch in scanner.page(page.arrow()))

    def stop(self) -> None:
        for bus in self._clients.values():
            bus.close()
