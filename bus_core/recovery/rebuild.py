"""Makes the state anew from the files, and from what the old state can still be trusted with.

A seq that no file holds may have been a message of any topic. Numbering goes on past all that such
messages could have used.
"""

import shutil
import sqlite3
from bisect import bisect_left
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count, groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from bus_core import disk
from bus_core.errors import ConflictError, FileDamagedError, NotFoundError
from bus_core.log import duckfile
from bus_core.log.backlog import PIECE_BYTES, split_by_store
from bus_core.log.catalog import file_path
from bus_core.log.inspection import SQL
from bus_core.log.spool import SPOOL_FOLDER
from bus_core.log.state import RESTORING_FILE, STATE_FILE, STORE_FILES, connect, copy_state
from bus_core.log.stores import folder_name
from bus_core.log.witness import WITNESS_FILE, Testimony, Witness, testimony
from bus_core.recovery.new_state import Numbering, fill
from bus_core.recovery.records import LOG
from bus_core.recovery.salvage import Salvage, salvage
from bus_core.recovery.survey import Survey, survey

MARGIN = 1_000_000_000
"""More than a bus can have numbered since its witness last reached the disk."""


@dataclass(frozen=True, slots=True)
class Rebuilt:
    files: int
    messages: int
    last_seq: int
    kept_tables: bool
    """Whether subscriptions, tokens and limits came from the old state."""
    old_state: Path | None


def _refuse(problem: str) -> FileDamagedError:
    return FileDamagedError(
        f"{problem}. Put a good copy back, or give the file up by moving it out of the store root. "
        "Then rebuild again."
    )


def _survey_all(root: Path) -> list[Survey]:
    files = []
    for path in root.glob(STORE_FILES):
        if isinstance(found := survey(path), str):
            raise _refuse(f"{path} is damaged: {found}")
        number = path.stem.partition(".")[2]
        label, folder = found.label, folder_name(found.label.store)
        if not number.isdecimal() or path != root / file_path(folder, label.day, int(number)):
            raise _refuse(f"{path} is misnamed: it is of the store {label.store!r} and {label.day}")
        files.append(found)
    files.sort(key=lambda file: (file.label.store, file.contents.first_seq, file.path))
    for one, other in pairwise(files):
        if one.label.bus != other.label.bus:
            raise _refuse(f"{one.path} and {other.path} belong to different buses")
        if (
            one.label.store == other.label.store
            and one.contents.last_seq >= other.contents.first_seq
        ):
            raise _refuse(f"{other.path} repeats messages of {one.path}")
    return files


def _write_blocks(root: Path, old: Salvage, files: list[Survey], bus_id: str) -> list[Survey]:
    """Makes files of the journal's rows that are in none yet."""
    reached = {file.label.store: file.contents.last_seq for file in files}
    blocks = [b for b in old.blocks if old.store_names.keys() >= set(b.store_ids.tolist())]
    stores = range(max((int(block.store_ids.max()) + 1 for block in blocks), default=0))
    archived = np.array([reached.get(old.store_names.get(store, ""), 0) for store in stores])
    lost = np.cumsum([0, *(b.first_seq - a.last_seq - 1 for a, b in pairwise(blocks))])
    rows: defaultdict[tuple[str, str], list[pa.Table]] = defaultdict(list)
    for _, run in groupby(zip(lost, blocks, strict=False), lambda pair: pair[0]):
        for store, pieces in split_by_store(
            [block for _, block in run], archived, PIECE_BYTES
        ).items():
            for piece in pieces:
                rows[old.store_names[store], str(piece.day)].append(piece.rows)
    written = []
    for (name, day), tables in rows.items():
        paths = (root / file_path(folder_name(name), day, number) for number in count(1))
        path = next(path for path in paths if not path.exists())
        disk.remove(draft := path.with_suffix(".upload"))
        label = duckfile.Label(duckfile.FORMAT, bus_id, name, day)
        duckfile.append(draft, pa.concat_tables(tables), label)
        disk.replace(draft, path)
        if isinstance(found := survey(path), str):
            raise _refuse(f"{path} is damaged: {found}")
        written.append(found)
    return written


def _numbering(root: Path, old: Salvage, files: list[Survey]) -> Numbering:
    witnessed = testimony(root) or Testimony(0, 0)
    head = max(old.head, witnessed.head, *(file.contents.last_seq for file in files))
    head += 0 if witnessed.sha256 else MARGIN

    def absent_after(seq: int) -> int:
        return head - seq - sum(file.count_after(seq) for file in files)

    last_absent = bisect_left(range(head), True, key=lambda seq: not absent_after(seq))
    return Numbering(head, last_absent, absent_after(old.counted_seq))


def _set_aside(root: Path) -> Path | None:
    """The old state is kept. It stays in place until the new one replaces it."""
    if not (old := sorted(root.glob(f"{STATE_FILE}*"))):
        return None
    folder = next(path for n in count(1) if not (path := root / f"old-state-{n}").exists())
    disk.make_folder(folder)
    for path in [*old, *root.glob(f"{SPOOL_FOLDER}/*")]:
        disk.make_folder((copy := folder / path.relative_to(root)).parent)
        disk.sync(Path(shutil.copy(path, copy)))
        disk.sync(copy.parent)
    return folder


def rebuild(root: Path) -> Rebuilt:
    if not any(any(root.glob(pattern)) for pattern in (STATE_FILE, WITNESS_FILE, STORE_FILES)):
        raise NotFoundError(f"{root} is not a store root.")
    if (root / RESTORING_FILE).exists():
        raise ConflictError(f"A restore into {root} did not finish. Run `bus restore` again.")
    with (
        disk.lock_root(root),
        TemporaryDirectory(prefix="bus-state-") as scratch,
        closing(connect(Path(scratch))) as state,
    ):
        old, files = salvage(root), _survey_all(root)
        [(bus_id, *_)] = state.execute(LOG["bus"])
        bus_id = files[0].label.bus if files else old.bus_id or bus_id
        files += _write_blocks(root, old, files, bus_id)
        files = [
            replace(file, contents=replace(file.contents, sha256=disk.checksum(file.path)))
            for file in sorted(files, key=lambda file: file.contents.first_seq)
        ]
        numbering = _numbering(root, old, files)
        with state:
            state.execute("BEGIN")
            state.execute(SQL["set_bus_id"], (bus_id,))
            fill(state, root, old, files, numbering)
        old_state = _set_aside(root)
        _install(state, root, numbering.head)
    messages = sum(file.contents.count for file in files)
    return Rebuilt(len(files), messages, numbering.head, bool(old.tables), old_state)


def _install(state: sqlite3.Connection, root: Path, head: int) -> None:
    copy_state(state, draft := root / "state.draft")
    for suffix in ("-wal", "-shm"):
        disk.remove(root / f"{STATE_FILE}{suffix}")
    disk.replace(draft, root / STATE_FILE)
    Witness(root).close(Testimony(0, head, disk.checksum(root / STATE_FILE)))
