"""An import: each record is published once, however often the command is run."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from bus_core.client import calls
from bus_core.client.blocking import Client
from bus_core.errors import (
    BusError,
    ConflictError,
    ForbiddenError,
    InvalidMessageError,
    InvalidRequestError,
    TooLargeError,
)
from bus_core.transfer.checkpoint import Checkpoint, CheckpointFile, digest
from bus_core.transfer.conversion import Batch, Conversion
from bus_core.transfer.options import Layout, Mapping, TimeStyle
from bus_core.transfer.records import Records, cause_of, sparing
from bus_core.transfer.source import Source


class Imported(msgspec.Struct):
    count: int = 0
    earlier: int = 0
    """Records that an earlier run dealt with."""
    duplicates: int = 0
    skipped: int = 0


def _catch_up(runs: Iterator[Records], at: Checkpoint) -> tuple[Checkpoint, list[Records]]:
    """Reads past what is stored. Gives the checkpoint there, and the next batches to send.

    The first of those is the batch in doubt, which gets the number that it had.
    """
    count, stored, in_doubt, beyond = 0, 0, Records(), Records()
    while count < at.end and (records := next(runs, None)):
        start, end = max(at.start - count, 0), at.end - count
        stored = digest(records.values[:start], stored)
        in_doubt, beyond = in_doubt + records[start:end], records[end:]
        count += min(end, len(records))
    through = digest(in_doubt.values, stored)
    if (count, through) != (at.end, at.through):
        raise ConflictError(
            f"An earlier run imported the first {at.end:,} records of this input, and they have "
            "changed since. Nothing was stored. --again imports all of it as new."
        )
    return replace(at, batch=at.batch - bool(in_doubt), end=at.start, through=stored), [
        in_doubt,
        beyond,
    ]


class Import:
    def __init__(
        self,
        bus: Client,
        source: Source,
        layout: Layout,
        mapping: Mapping,
        style: TimeStyle,
        *,
        skip_bad: bool,
        note: Callable[[str], None],
    ) -> None:
        self._bus, self._source, self._layout = bus, source, layout
        self._mapping, self._style = mapping, style
        self._skip_bad, self._note = skip_bad, note
        self._done = Imported()

    def run(self, *, again: bool, on_batch: Callable[[int], None]) -> Imported:
        source, mapping = self._source, self._mapping
        has_fields = mapping.envelopes or bool(mapping.fields)
        runs = source.records(self._layout, self._note, has_fields=has_fields)
        if not (head := next(runs, None)):
            return self._done
        self._conversion = Conversion(mapping, self._style, head, plain=source.format == "lines")
        first = digest(head.values[:1])
        status = self._bus.status()
        # A pipe has no name, so it is known by how it begins.
        identity = (status.bus_id, str(source.path or first), mapping.topic, mapping.topic_field)
        with CheckpointFile(identity) as self._file:
            saved = self._resume(None if again else self._file.load(), first, status.epoch)
            runs = sparing(chain([head], runs), chain(*(mapping.tags or {}).items()))
            self._at, ready = _catch_up(runs, saved)
            self._sent_earlier = saved.end
            self._file.save(saved)  # With --again, the earlier run is forgotten here.
            try:
                self._publish(chain(ready, runs), on_batch)
            except BusError as error:
                error.detail += self._outlook()
                raise
            self._file.save(replace(self._at, finished=True))
        return self._done

    def _resume(self, saved: Checkpoint | None, first: int, epoch: int) -> Checkpoint:
        if not saved or (saved.finished and saved.first != first):  # A new file with an old name.
            return Checkpoint(first=first, epoch=epoch)
        if saved.epoch != epoch:
            raise ConflictError(
                "The bus was restored from a backup after this input was imported, so it may hold "
                "only part of it. --again imports all of it."
            )
        self._done.earlier = saved.start
        return replace(saved, finished=False)

    def _outlook(self) -> str:
        if not self._file.load():
            return " Nothing was stored."
        if not self._at.start:
            return " Run it again to go on."
        return f" The first {self._at.start:,} records are done; run it again to go on from there."

    def _publish(self, runs: Iterator[Records], on_batch: Callable[[int], None]) -> None:
        """The next batch is read while one is on its way."""
        sending: Future[None] | None = None
        with ThreadPoolExecutor(1) as sender:
            for records in filter(None, runs):
                batch = self._convert(records)
                if sending:
                    sending.result()
                on_batch(self._done.count)
                sending = sender.submit(self._send, records, batch)
            if sending:
                sending.result()

    def _convert(self, records: Records) -> Batch:
        batch = self._conversion.batch(records)
        for place, cause in batch.faults.items():
            self._bad(place, cause)
        return batch

    def _bad(self, place: int, cause: str) -> None:
        unit = "Row" if self._source.format == "parquet" else "Line"
        said = f"{unit} {place}: {cause.rstrip('.')}."
        if not self._skip_bad:
            raise InvalidRequestError(said)
        self._note(said)
        self._done.skipped += 1

    def _send(self, records: Records, batch: Batch) -> None:
        before = self._at
        at = replace(
            before,
            batch=before.batch + 1,
            end=before.end + len(records),
            through=digest(records.values, before.through),
        )
        self._file.save(at)
        try:
            self._deliver(batch, at)
        except (InvalidRequestError, ForbiddenError):
            # Unless an earlier run sent it, it is not in doubt, so the user may change its records.
            if before.end >= self._sent_earlier:
                self._file.save(before)
            raise
        except TooLargeError:  # The server's max_request_size is less than a batch.
            middle = len(records) // 2
            for half in (records[:middle], records[middle:]):
                self._send(half, self._conversion.batch(half))
        else:
            self._at = replace(at, start=at.end)

    def _deliver(self, batch: Batch, at: Checkpoint) -> None:
        drafts, places = batch.drafts, list(batch.places)
        while len(drafts):
            call = calls.publish_batch(drafts)
            call.query |= {"producer": at.producer, "batch": at.batch}
            call.numbered = False
            try:
                stored = self._bus.send(call)
            except (InvalidMessageError, TooLargeError) as error:
                if error.position is None and len(drafts) > 1:
                    raise
                position = error.position or 0
                self._bad(places.pop(position), cause_of(error))
                drafts = pa.concat_batches([drafts[:position], drafts[position + 1 :]])
            else:
                self._done.count += stored.count
                self._done.duplicates += stored.duplicates
                return
