"""What the user says about an import. None means that it is to be found out, or is not wanted."""

from datetime import tzinfo
from typing import NamedTuple

FORMATS = ("ndjson", "json", "csv", "parquet", "lines")


class Layout(NamedTuple):
    """How the file holds its records."""

    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    header_line: int | None = None
    columns: str | None = None


class TimeStyle(NamedTuple):
    """What a record's time leaves unsaid."""

    timezone: tzinfo | None = None
    date_order: str | None = None
    time_format: str | None = None


class Mapping(NamedTuple):
    """How a record becomes a message."""

    topic: str | None = None
    envelopes: bool = False
    topic_field: str | None = None
    key_field: str | None = None
    id_field: str | None = None
    time_field: str | None = None
    tag_fields: tuple[str, ...] = ()
    tags: dict[str, str] | None = None

    @property
    def fields(self) -> list[str]:
        named = (self.topic_field, self.key_field, self.id_field, self.time_field, *self.tag_fields)
        return [name for name in named if name]
