"""Takes from a damaged state what can be trusted."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bus_core import disk
from bus_core.log.block import Block
from bus_core.log.inspection import SQL
from bus_core.log.state import format_version, open_to_read
from bus_core.log.witness import testimony
from bus_core.recovery.records import LOG, STATE_ERRORS, journal_blocks, state_copy, table_faults

# The files say these better. And a remembered answer would call a lost message a duplicate.
_MADE_ANEW = {
    "bus",
    "commits",
    "epochs",
    "journal",
    "files",
    "file_tallies",
    "producers",
    "ids",
    "id_generations",
}


@dataclass(slots=True)
class Salvage:
    bus_id: str | None = None
    head: int = 0
    counted_seq: int = 0
    """The topics' counters are true up to here."""
    store_names: dict[int, str] = field(default_factory=dict)
    topic_seqs: dict[str, int] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    tables: dict[str, tuple[list[str], list[Any]]] = field(default_factory=dict)
    """Columns and rows. There are none if a page may be damaged, since one wrong bit in a limit
    or a position would delete or skip messages."""


def _tables(state: sqlite3.Connection) -> dict[str, tuple[list[str], list[Any]]]:
    tables = {}
    for (name,) in state.execute(SQL["tables"]).fetchall():
        if name not in _MADE_ANEW:
            cursor = state.execute(f'SELECT * FROM "{name}"')
            tables[name] = [column[0] for column in cursor.description], cursor.fetchall()
    return tables


def salvage(root: Path) -> Salvage:
    found, witnessed = Salvage(), testimony(root)
    with state_copy(root) as copy, suppress(*STATE_ERRORS), closing(open_to_read(copy)) as state:
        format_version(state, root)
        with suppress(*STATE_ERRORS):
            topics = state.execute(LOG["topics"])
            found.topic_seqs = {name: int(last) for name, _, _, _, last, *_ in topics if last}
        with suppress(*STATE_ERRORS):
            found.store_names = {row[0]: str(row[1]) for row in state.execute(LOG["stores"])}
            for block in journal_blocks(root, state):
                found.blocks += [block] if isinstance(block, Block) else []
        unchanged = not witnessed or witnessed.sha256 in ("", disk.checksum(copy))
        whole = state.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
        if unchanged and whole and not any(table_faults(state)):
            found.tables = _tables(state)
            [(found.bus_id, found.counted_seq, *_)] = state.execute(LOG["bus"])
            [(_, found.head)] = state.execute(SQL["progress"])
    return found
