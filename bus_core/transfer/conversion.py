"""Records as a batch to publish, and what is wrong with those that cannot be. No I/O."""

import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from bus_core import wire
from bus_core.client.drafts import TEXT
from bus_core.errors import InvalidRequestError
from bus_core.message import Draft
from bus_core.times import Time
from bus_core.transfer.envelopes import envelope_draft
from bus_core.transfer.event_times import read_time
from bus_core.transfer.fields import field_reader
from bus_core.transfer.lines import check_json
from bus_core.transfer.options import Mapping, TimeStyle
from bus_core.transfer.records import MAX_RECORD, NOT_UTF_8, Records, not_json
from bus_core.wire import rules
from bus_core.wire.columns import binary, drafts_to_arrow

_MALFORMED = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")


class Batch(NamedTuple):
    drafts: pa.RecordBatch
    places: Sequence[int]
    faults: dict[int, str]
    """By place, the records that are not among the drafts."""


def _cause(error: Exception, record: bytes) -> str:
    if isinstance(error, UnicodeError):
        return NOT_UTF_8
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, msgspec.DecodeError):
        if found := _MALFORMED.fullmatch(str(error)):
            return not_json(found[1], record[int(found[2]) :][:80].decode(errors="replace"))
        return "it is not JSON: it is cut short"
    return str(error)


class Conversion:
    def __init__(self, mapping: Mapping, style: TimeStyle, sample: Records, *, plain: bool) -> None:
        """With `plain`, records are lines of text and not JSON."""
        self._mapping, self._style, self._plain = mapping, style, plain
        self._draft: Callable[[bytes], Draft]
        if plain and (mapping.envelopes or mapping.fields):
            raise InvalidRequestError("Plain lines have no fields. Give another --format.")
        if mapping.envelopes:
            self._draft = partial(envelope_draft, topic=mapping.topic)
        elif mapping.fields:
            self._fields = field_reader(mapping.fields, sample.values)
            self._draft = self._mapped
        else:
            self._draft = self._whole

    def _whole(self, record: bytes) -> Draft:
        if not self._plain:
            check_json(record)
        mapping, content_type = self._mapping, TEXT if self._plain else wire.JSON
        return Draft(
            mapping.topic or "", tags=mapping.tags, content_type=content_type, payload=record
        )

    def _mapped(self, record: bytes) -> Draft:
        mapping, fields = self._mapping, self._fields(record)
        if not (topic := fields.get(mapping.topic_field) or mapping.topic):
            raise ValueError(f"it has no {mapping.topic_field!r}; --topic gives such records one")
        tags = dict(mapping.tags or ())
        for name in mapping.tag_fields:
            if value := fields[name]:
                tags[name.removesuffix("?")] = value
        when = fields.get(mapping.time_field)
        event_time = Time(read_time(when, self._style)) if when else None
        key, id = fields.get(mapping.key_field), fields.get(mapping.id_field)
        return Draft(topic, key, id, tags, event_time, None, wire.JSON, record)

    def _arrow(self, drafts: list[Draft]) -> pa.RecordBatch:
        batch = drafts_to_arrow(drafts)
        if self._mapping.envelopes:
            return batch
        index = batch.schema.get_field_index("transmit_ns")
        return batch.set_column(index, "transmit_ns", pa.repeat(time.time_ns(), len(batch)))

    def _checked(self, record: bytes) -> Draft:
        record.decode()
        draft = self._draft(record)
        if fault := rules.fault(draft):
            raise ValueError(f"field `{fault[0]}`: {fault[1]}")
        return draft

    def _all(self, records: list[bytes]) -> pa.RecordBatch:
        if not all(map(bytes.isascii, records)):
            b"\n".join(records).decode()
        if self._draft != self._whole:
            batch = self._arrow(list(map(self._draft, records)))
            rules.check_batch(batch, MAX_RECORD * 2)
            return batch
        # Only the payloads differ, so no record needs a draft of its own.
        if not self._plain:
            deque(map(check_json, records), maxlen=0)
        first = self._arrow([self._checked(records[0])]).drop_columns("payload")
        return first.take(np.zeros(len(records), np.int32)).append_column(
            "payload", binary(records)
        )

    def batch(self, records: Records) -> Batch:
        """All records are tried at once, and one by one only if that fails."""
        if records and not records.faults:
            with suppress(ValueError, RecursionError):
                return Batch(self._all(records.values), records.places, {})
        drafts, places, faults = [], [], {}
        for place, record in zip(records.places, records.values, strict=True):
            try:
                if place in records.faults:
                    raise ValueError(records.faults[place])
                drafts.append(self._checked(record))
                places.append(place)
            except (ValueError, RecursionError) as error:
                faults[place] = _cause(error, record)
        return Batch(self._arrow(drafts), places, faults)
