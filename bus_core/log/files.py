"""Appending to a store's files, and sealing them. One caller at a time for each store."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from bus_core import disk
from bus_core.errors import FileDamagedError
from bus_core.log import duckfile
from bus_core.log.backlog import PIECE_BYTES, Piece
from bus_core.log.catalog import FILE_ERRORS, Catalog, Contents, File
from bus_core.log.inspection import Depth, Signature, signature
from bus_core.log.journal import Journal
from bus_core.log.stores import Store
from bus_core.log.tally import Tally, combine, tally
from bus_core.schema import ENVELOPE, Ints, distinct, envelope_bytes, numbers
from bus_core.threads import Threads

WRITERS = 2
_PIN_PATIENCE = 1.0
_SMALL_APPEND_BYTES = 4 << 20


def grown(
    contents: Contents, held: Tally, rows: pa.Table, topic_ids: Ints, size: int
) -> tuple[Contents, Tally]:
    """The record of a file after these rows were added."""
    seqs, sizes, times = (numbers(rows, name) for name in ("seq", "size", "receive_ns"))
    contents = Contents(
        count=contents.count + len(rows),
        bytes=size,
        payload_bytes=contents.payload_bytes + int(sizes.sum()),
        first_seq=contents.first_seq or int(seqs[0]),
        last_seq=int(seqs[-1]),
        first_ns=contents.first_ns or int(times[0]),
        last_ns=int(times[-1]),
        envelope_bytes=contents.envelope_bytes + envelope_bytes(rows),
    )
    return contents, combine(held, tally(topic_ids, seqs, sizes))


def _worth_regrouping(contents: Contents, piece: Piece) -> bool:
    """A trickle would take a block of the disk per append. Merging must not make a huge group."""
    largest_group = contents.nbytes * min(1, duckfile.ROW_GROUP / max(contents.count, 1))
    return bool(largest_group < PIECE_BYTES and piece.nbytes < _SMALL_APPEND_BYTES)


class FileWriter:
    def __init__(self, catalog: Catalog, journal: Journal, max_file_size: int) -> None:
        self._catalog = catalog
        self._journal = journal
        self._max_file_size = max_file_size
        disk.make_folder(catalog.root / "stores")  # Before two writers can race to make it.
        self.thread = Threads(WRITERS)
        self.on_seal: list[Callable[[File], None]] = []
        """They must not wait."""
        last_files = (files[-1] for files in catalog.by_store.values() if files)
        self.unsure = {file for file in last_files if file.state == "active"}
        """Files whose last append may have gone through without being recorded."""
        self._inherited = {file for file in catalog if file.state == "active"}
        """These may have been damaged while the bus was stopped."""

    def label(self, file: File) -> duckfile.Label:
        return duckfile.Label(duckfile.FORMAT, self._journal.bus_id, file.store.name, str(file.day))

    def reconcile(self, file: File) -> int:
        """Records what an unsure file really holds. Returns how many rows that added."""
        contents = file.contents

        def inspect(path: Path) -> tuple[pa.Table, int]:
            last = duckfile.select(path, ENVELOPE, f"seq >= {contents.last_seq}", {})
            return last, path.stat().st_size

        duckfile.forget_wal(self._catalog.root / file.path)
        found = self._catalog.read(file, inspect) if file.state == "active" else None
        ahead = 0
        if found and (ahead := len(found[0]) - 1):
            rows = found[0][1:]
            names, codes = distinct(rows.column("topic").combine_chunks())
            topic_ids = self._journal.topics.ids_of(names)[codes]
            held = self._catalog.tally(file)
            self._catalog.record(file, *grown(contents, held, rows, topic_ids, found[1]))
        self.unsure.discard(file)
        return ahead

    def append(self, store: Store, piece: Piece) -> None:
        file = self._open_file(store, piece)
        if not (file and self._try_append(file, piece)):
            file = self._catalog.create(store, piece.day)
            try:
                self._write(file, piece)
            except Exception:
                self._catalog.destroy(file)
                raise

    def _open_file(self, store: Store, piece: Piece) -> File | None:
        files = self._catalog.by_store[store]
        usable = files and files[-1].state == "active" and files[-1].day == piece.day
        return files[-1] if usable and not self.is_finished(files[-1]) else None

    def is_finished(self, file: File) -> bool:
        """A file that has begun to expire takes no more, so that all of it expires soon."""
        expiring = self._journal.stores.floor(file.store) > file.contents.first_seq
        return expiring or file.contents.bytes >= self._max_file_size

    def _try_append(self, file: File, piece: Piece) -> bool:
        with self._catalog.pins.writing(file, _PIN_PATIENCE) as free:
            if not free or file.removed or file.state != "active":
                return False
            try:
                self._catalog.confirm(file)
                self.unsure.add(file)
                self._write(file, piece)
            except (duckfile.BusyError, FileDamagedError):
                free = False
            self.unsure.discard(file)
            return free

    def _write(self, file: File, piece: Piece) -> None:
        contents, held = file.contents, self._catalog.tally(file)
        label = None if contents.count else self.label(file)

        def write(path: Path) -> tuple[Contents, Tally, Signature]:
            regroup = _worth_regrouping(contents, piece)
            size = duckfile.append(path, piece.rows, label, regroup=regroup)
            return *grown(contents, held, piece.rows, piece.topic_ids, size), signature(path)

        file.signature = None
        try:
            contents, held, file.signature = self.thread.run(write, self._catalog.root / file.path)
        except duckfile.BusyError:
            raise
        except FILE_ERRORS as error:
            raise (disk.failure(error) if label else self._catalog.diagnose(file, error)) from error
        self._catalog.record(file, contents, held)

    def seal(self, file: File) -> bool:
        """Every append was checkpointed and flushed, so only the checksum is left to do."""
        depth = Depth.ROWS if file in self._inherited else None
        if file.state != "active" or not (sha256 := self._catalog.read(file, disk.checksum, depth)):
            return False
        self._inherited.discard(file)
        self._catalog.record(file, replace(file.contents, sha256=sha256))
        for listener in self.on_seal:
            listener(file)
        return True
