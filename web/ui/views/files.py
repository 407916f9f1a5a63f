"""The stores and their files."""

from collections import defaultdict
from typing import NamedTuple

from flask import Response
from msgspec import Struct

from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.log.catalog import File
from bus_core.log.stores import Store

from ... import sight
from ..pages import page, render
from .topics import PAGE_ROWS, Offset


class FilesQuery(Struct):
    store: str = ""
    offset: Offset = 0


class StoreTotal(NamedTuple):
    store: Store
    files: int
    messages: int
    bytes: int


def _totals(files: list[File]) -> list[StoreTotal]:
    """Largest first."""
    by_store = defaultdict(list)
    for file in files:
        by_store[file.store].append(file.contents)
    totals = [
        StoreTotal(store, len(held), sum(c.count for c in held), sum(c.bytes for c in held))
        for store, held in by_store.items()
    ]
    return sorted(totals, key=lambda total: -total.bytes)


@page("/ui/files", "read")
def files(bus: Bus, caller: Caller, query: FilesQuery) -> Response:
    held = sight.files(bus, caller, chosen=lambda file: query.store in ("", file.store.name))
    held.sort(key=lambda file: file.day, reverse=True)
    rows = slice(query.offset, query.offset + PAGE_ROWS)
    return render(
        "files.html",
        query=query,
        rows=rows,
        total=len(held),
        files=[bus.log.catalog.info(file) for file in held[rows]],
        stores=_totals(held),
        status=sight.status(bus, caller),
        retention=bus.settings.retention,
    )
