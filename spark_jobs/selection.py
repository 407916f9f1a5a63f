"""The rows and columns that options ask for, as a DuckDB query and its schema. No I/O."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import re2

from bus_core.errors import InvalidRequestError
from bus_core.log.filter import Filter, parse_tags
from bus_core.patterns import Pattern, Patterns, is_system
from bus_core.schema import COLUMNS, MESSAGES
from bus_core.statements import literal, statements

from .options import Options

SQL = statements("spark")
TIMESTAMP = pa.timestamp("us", "UTC")
_FIELD = re.compile(
    r"(?P<name>\w+)(?:\s+(?P<type>[a-z]+)(?:\s*\(\s*(?P<digits>\d+)\s*,\s*(?P<scale>\d+)\s*\))?)?"
    r"(?:\s+(?P<path>\$.*))?",
    re.IGNORECASE,
)
_FIELD_TYPES = {
    "STRING": pa.string(),
    "BIGINT": pa.int64(),
    "INT": pa.int32(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIMESTAMP": TIMESTAMP,
}


class Column(NamedTuple):
    type: pa.DataType
    sql: str


AVAILABLE = {field.name: Column(field.type, f'"{field.name}"') for field in MESSAGES} | {
    **{
        f"{name}_time": Column(TIMESTAMP, SQL["timestamp"].format(ns=f"{name}_ns"))
        for name in ("event", "transmit", "receive")
    },
    "text": Column(pa.string(), "text"),
    "data": Column(pa.string(), "data"),
    "bus": Column(pa.string(), "bus"),
    "store": Column(pa.string(), "store"),
    "day": Column(pa.date32(), "day"),
}


class Field(NamedTuple):
    name: str
    path: str
    column: Column


def _field(text: str, position: int) -> Field:
    parts = _FIELD.fullmatch(text)
    kind = (parts["type"] or "STRING").upper() if parts else ""
    value = f"found[{position}]"
    if parts and kind == "DECIMAL" and parts["digits"]:
        digits, scale = int(parts["digits"]), int(parts["scale"])
        if not (scale <= digits and 0 < digits <= 38):
            raise InvalidRequestError(f"In {text!r}, DECIMAL takes 1 to 38 digits.")
        sql = SQL["field"].format(value=value, type=f"DECIMAL({digits}, {scale})")
        column = Column(pa.decimal128(digits, scale), sql)
    elif parts and kind in _FIELD_TYPES and not parts["digits"]:
        form = {"BIGINT": "whole", "INT": "whole", "DATE": "time", "TIMESTAMP": "time"}
        template = SQL[f"{form[kind]}_field" if kind in form else "field"]
        duck_type = "TIMESTAMPTZ" if kind == "TIMESTAMP" else kind
        column = Column(_FIELD_TYPES[kind], template.format(value=value, type=duck_type))
    else:
        raise InvalidRequestError(
            f"{text!r} is not a field. Write a name, a type and perhaps a JSON path, like "
            f"`city STRING $.address.city`. The types are {', '.join(_FIELD_TYPES)} and "
            "DECIMAL(digits, scale)."
        )
    return Field(parts["name"], parts["path"] or f'$."{parts["name"]}"', column)


def _matches(pattern: Pattern) -> str:
    if pattern.exact:
        return f"topic = {literal(pattern.text)}"
    if pattern.text.startswith("re:"):
        test = f"regexp_full_match(topic, {literal(pattern.text.removeprefix('re:'))})"
    elif pattern.text == f"{pattern.prefix}*":
        test = f"starts_with(topic, {literal(pattern.prefix)})"
    else:
        regex = "".join({"*": ".*", "?": "."}.get(c) or re2.escape(c) for c in pattern.text)
        test = f"regexp_full_match(topic, {literal(regex)})"
    return test if is_system(pattern.text) else f"({test} AND NOT starts_with(topic, '!'))"


@dataclass(frozen=True)
class Selection:
    schema: pa.Schema
    query: str
    """Over a relation `messages` that has the file's columns, `bus`, `store` and `day`."""
    reads_payload: bool

    @classmethod
    def of(cls, options: Options) -> "Selection":
        names = [name.lower() for name in (COLUMNS if options.columns is None else options.columns)]
        if unknown := [name for name in names if name not in AVAILABLE]:
            raise InvalidRequestError(
                f"There is no column {unknown[0]!r}; there are {', '.join(AVAILABLE)}. "
                "Name what is inside a JSON payload in `fields`."
            )
        if len(options.url) + len(options.path) > 1 and "bus" not in names:
            names.append("bus")
        fields = [_field(text, position) for position, text in enumerate(options.fields, 1)]
        columns = [(name, AVAILABLE[name]) for name in names] + [(f.name, f.column) for f in fields]
        folded = [name.lower() for name, _ in columns]
        if repeated := {name for name in folded if folded.count(name) > 1}:
            name = min(repeated)
            raise InvalidRequestError(
                f"Two columns are named {name!r}. Leave one out of `columns`, or give the field "
                f"another name, like `my_{name} STRING $.{name}`."
            )
        if not columns:
            raise InvalidRequestError("Name at least one of `columns` or `fields`.")
        topics = " OR ".join(map(_matches, Patterns.parse(options.topics)))
        others = Filter(tags=parse_tags(options.tags), key=options.key).conditions()
        query = SQL["select"].format(
            columns=", ".join(f'{column.sql} AS "{name}"' for name, column in columns),
            paths=", ".join(literal(field.path) for field in fields) or "'$'",
            condition=" AND ".join([f"({topics})", *others]),
        )
        schema = pa.schema([(name, column.type) for name, column in columns])
        return cls(schema, query, bool(fields or {"payload", "text", "data"} & set(names)))
