"""The JSON bodies of the SQL API, shared by the server and the command."""

from typing import Annotated

from msgspec import Meta, Raw, Struct

CSV = "text/csv"


class Query(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One read-only query. `max_rows` cuts the result sooner than sql_max_rows would."""

    sql: str
    max_rows: Annotated[int, Meta(ge=1)] | None = None


class Answer(Struct):
    """Each row has a value for each column. Integers from 2^53 are strings, and bytes base64."""

    columns: list[str]
    types: list[str]
    rows: list[list[Raw]]
    truncated: bool


class Column(Struct, frozen=True):
    name: str
    type: str


class Table(Struct):
    name: str
    columns: list[Column]


class TableList(Struct):
    tables: list[Table]
