"""Checks a store root that no server is using, or a backup. It changes nothing."""

from contextlib import ExitStack, closing
from pathlib import Path

from bus_core import disk
from bus_core.errors import ConflictError, NotFoundError
from bus_core.log.inspection import FILE_ERRORS, Contents, Depth, find_fault
from bus_core.log.state import RESTORING_FILE, STATE_FILE, STORE_FILES, open_to_read, state_fault
from bus_core.log.witness import WITNESS_FILE, testimony
from bus_core.recovery.backup_folder import BackupFolder
from bus_core.recovery.bodies import Damage, Verified
from bus_core.recovery.records import (
    LOG,
    STATE_ERRORS,
    file_records,
    journal_blocks,
    state_copy,
    table_faults,
)
from bus_core.recovery.survey import survey
from bus_core.reports.records import load_reports, report_path


def _file_fault(path: Path, held: Contents | None, bus_id: str | None) -> str | None:
    """With no record, all that can be asked is whether the file can be read."""
    try:
        if held:
            return find_fault(path, held, Depth.ROWS, bus_id)
        found = survey(path)
        return found if isinstance(found, str) else None
    except FILE_ERRORS as error:
        return f"it cannot be read: {error}"


def _verify_root(root: Path, copy: Path) -> Verified:
    faults = [fault] if (fault := state_fault(root, copy)) else []
    if not (faults or copy.exists()):
        raise NotFoundError(f"{root} is neither a store root nor a backup.")
    records, reports, bus_id = None, {}, None
    try:
        with closing(open_to_read(copy)) as state:
            [(bus_id, *_)] = state.execute(LOG["bus"])
            reports = load_reports(state.execute)
            records = {record.path: record.contents for record in file_records(state)}
            faults += [found for found in journal_blocks(root, state) if isinstance(found, str)]
            faults += table_faults(state)
    except STATE_ERRORS as error:
        faults = faults or [f"it cannot be read: {error}"]
    damaged = [Damage(STATE_FILE, fault) for fault in faults]
    if (root / WITNESS_FILE).exists() and not testimony(root):
        damaged.append(Damage(WITNESS_FILE, "its checksum is wrong; a start writes it anew"))
    present = {path.relative_to(root).as_posix() for path in root.glob(STORE_FILES)}
    paths = sorted(present.union(records or ()))
    for path in paths:
        held = (records or {}).get(path)
        if held and not held.count:
            continue  # It was being made or deleted.
        if fault := _file_fault(root / path, held, None if faults else bus_id):
            damaged.append(Damage(path, fault, *((held.sha256, held.count) if held else ())))
        elif not (held or faults):
            damaged.append(Damage(path, "the catalog does not list it"))
    for key, made in reports.items():
        path = report_path(*key)
        if made.sha256 and (fault := disk.checksum_fault(root / path, made.sha256)):
            damaged.append(Damage(path, fault, made.sha256))
    return Verified(1 + len(paths) + len(reports), damaged)


def verify(root: Path) -> Verified:
    if (backup := BackupFolder(root)).exists():
        return backup.verify()
    if (root / RESTORING_FILE).exists():
        return Verified(0, [Damage(RESTORING_FILE, "a restore did not finish")])
    with ExitStack() as held:
        try:
            if (root / "lock").exists():
                held.enter_context(disk.locked(root / "lock", shared=True))
        except ConflictError:
            raise ConflictError(
                f"A server {disk.ROOT_IN_USE} {root}. Stop it, or have it check its own files: "
                "run `bus verify` with no --store-root."
            ) from None
        return _verify_root(root, held.enter_context(state_copy(root)))
