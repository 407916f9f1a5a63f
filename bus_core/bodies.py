"""The JSON bodies of the log's API, shared by the server and the client."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct

from bus_core.times import Time

FileState = Literal["active", "sealed", "damaged"]


class Published(Struct):
    """One stored message. A duplicate has the numbers of the original."""

    seq: int
    topic_seq: int
    receive_time: Time
    duplicate: bool


class BatchPublished(Struct, kw_only=True, omit_defaults=True):
    """A stored batch. `count` is what was newly stored."""

    count: int
    duplicates: int
    first_seq: int | None = None
    last_seq: int | None = None
    receive_time: Time


class TopicInfo(Struct):
    topic: str
    store: str
    count: int
    bytes: int
    last_topic_seq: int
    last_receive_time: Time


class TopicList(Struct, omit_defaults=True):
    """One page of topics, by name. `next` is the `after` of the following page."""

    topics: list[TopicInfo]
    total: int
    next: str | None = None


class FileInfo(Struct):
    """A DuckDB file. Its rows below `floor_seq` have expired."""

    id: int
    store: str
    day: date
    state: FileState
    path: str
    count: int
    bytes: int
    first_seq: int
    last_seq: int
    floor_seq: int
    sha256: str | None


class FileList(Struct):
    files: list[FileInfo]


class Rotate(Struct, forbid_unknown_fields=True):
    """`day` is a date that is over, or `finished`. With none, all so far is sealed."""

    day: Annotated[str, Meta(pattern=r"^(finished|\d{4}-\d\d-\d\d)$")] | None = None


class Erase(Struct, forbid_unknown_fields=True):
    """Messages that match one of the patterns, the key and all the tags."""

    topics: list[str] = []
    key: str | None = None
    tags: dict[str, str] = {}
    dry_run: bool = False


class Erased(Struct):
    count: int
    bytes: int


class Prune(Struct, forbid_unknown_fields=True):
    """`before` is a time, or an age such as `30d`. With nothing set, retention is applied now."""

    store: str | None = None
    before: str | None = None
    dry_run: bool = False


class Pruned(Struct):
    """`held_by` names the subscriptions that kept more from going."""

    count: int
    bytes: int
    held_by: list[str]


class Notice(Struct):
    """Something that needs an operator's attention. A `blocking` one fails the readiness check."""

    code: str
    detail: str
    blocking: bool = False


class Status(Struct):
    """The state of the bus. Counts are of users' messages, topics and files."""

    version: str
    bus_id: str
    epoch: int
    store_root: str
    timezone: str
    time: Time
    day: date
    next_rotation: Time
    last_seq: int
    messages: int
    bytes: int
    topics: int
    files: int
    file_bytes: int
    free_disk: int
    unarchived: int
    waiters: int
    notices: list[Notice]


class Health(Struct):
    status: Literal["ok"]
