"""The state of a bus that is not running, and which may be damaged."""

import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from bus_core import codec
from bus_core.log.block import Block
from bus_core.log.catalog import Contents, file_path
from bus_core.log.cursor import parse_cursor
from bus_core.log.inspection import SQL
from bus_core.log.journal import read_blocks
from bus_core.log.state import STATE_FILE
from bus_core.log.stores import folder_name
from bus_core.log.tally import TALLY
from bus_core.reports.records import load_reports
from bus_core.settings import Limits
from bus_core.statements import migrations, statements
from bus_core.subscriptions.bodies import SubscriptionSettings

LOG = statements("log")
STATE_ERRORS = (sqlite3.Error, ValueError, TypeError, LookupError)
"""What reading a damaged state can raise."""


class FileRecord(NamedTuple):
    id: int
    path: str
    contents: Contents


def file_records(state: sqlite3.Connection) -> list[FileRecord]:
    stores = {store_id: folder_name(name) for store_id, name, *_ in state.execute(LOG["stores"])}
    return [
        FileRecord(file_id, file_path(stores[store], day, number), Contents(*contents))
        for file_id, store, day, number, *contents in state.execute(LOG["files"])
    ]


@contextmanager
def state_copy(root: Path) -> Iterator[Path]:
    """SQLite writes beside a database even to read it, so it gets a copy. That may not exist."""
    with TemporaryDirectory(prefix="bus-state-") as folder:
        for name in (STATE_FILE, f"{STATE_FILE}-wal"):
            if (root / name).exists():
                shutil.copyfile(root / name, Path(folder, name))
        yield Path(folder, STATE_FILE)


def table_faults(state: sqlite3.Connection) -> Iterator[str]:
    """What the tables themselves show to be wrong. SQLite checks only their structure."""
    [(version,)] = state.execute("PRAGMA user_version")
    with closing(sqlite3.connect(":memory:")) as fresh:
        fresh.executescript("\n".join(migrations()[:version]))
        if not set(fresh.execute(SQL["schema"])) <= set(state.execute(SQL["schema"])):
            yield "its tables are not those of its format version"
    [(_, head)] = state.execute(SQL["progress"])
    if state.execute(SQL["counters_agree"], (head,)).fetchall() != [(1,)]:
        yield "the counters of its topics and stores disagree"
    for _, _, _, limits, *_ in state.execute(LOG["stores"]):
        codec.from_json(limits, Limits)
    for _, settings, origin in state.execute(statements("subscriptions")["subscriptions"]):
        codec.from_json(settings, SubscriptionSettings)
        parse_cursor(origin)
    load_reports(state.execute)
    for record in file_records(state):
        tallies = [np.frombuffer(row[0], TALLY) for row in state.execute(LOG["tally"], [record.id])]
        if record.contents.count not in (0, sum(tally["count"].sum() for tally in tallies)):
            yield f"its two records of {record.path} disagree"


def journal_blocks(root: Path, state: sqlite3.Connection) -> Iterator[Block | str]:
    """Each block in order or, in its place, what is wrong with it."""
    [(_, counted_seq, *_)] = state.execute(LOG["bus"])
    for found in read_blocks(root, state.execute(LOG["blocks"]), counted_seq):
        yield found if isinstance(found, str) else found.block


def begin_epoch(state: sqlite3.Connection, after_seq: int) -> None:
    """Its id is random, so that two restores of one backup differ, and safe in JavaScript."""
    state.execute(SQL["begin_epoch"], (2 + secrets.randbits(52), after_seq))
