"""The rows and columns that options ask for, as a DuckDB query. No I/O."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import re2

from bus_core.errors import InvalidRequestError
from bus_core.log.filter import Filter, parse_tags
from bus_core.patterns import Pattern, Patterns, is_system
from bus_core.schema import COLUMNS
from bus_core.statements import literal, statements

from .options import Options

SQL = statements("spark")
_FIELD = re.compile(
    r"(?P<name>\w+)(?:\s+(?P<type>[a-z]+)(?:\s*\(\s*(?P<digits>\d+)\s*,\s*(?P<scale>\d+)\s*\))?)?"
    r"(?:\s+(?P<path>\$.*))?",
    re.IGNORECASE,
)
_FIELD_TYPES = {
    "STRING": ("field", "VARCHAR"),
    "BIGINT": ("whole_field", "BIGINT"),
    "INT": ("whole_field", "INTEGER"),
    "DOUBLE": ("field", "DOUBLE"),
    "BOOLEAN": ("field", "BOOLEAN"),
    "DATE": ("time_field", "DATE"),
    "TIMESTAMP": ("time_field", "TIMESTAMPTZ"),
}
AVAILABLE = {
    **{name: f'"{name}"' for name in COLUMNS},
    **{
        f"{name}_time": SQL["timestamp"].format(ns=f"{name}_ns")
        for name in ("event", "transmit", "receive")
    },
    **{name: f'"{name}"' for name in ("text", "data", "bus", "store", "day")},
}
"""Each column that `columns` may name, and its SQL."""


class Field(NamedTuple):
    name: str
    path: str
    sql: str


def _field(text: str, position: int) -> Field:
    parts = _FIELD.fullmatch(text)
    kind = (parts["type"] or "STRING").upper() if parts else ""
    if parts and kind == "DECIMAL" and parts["digits"]:
        statement, duck_type = "field", f"DECIMAL({parts['digits']}, {parts['scale']})"
    elif parts and kind in _FIELD_TYPES and not parts["digits"]:
        statement, duck_type = _FIELD_TYPES[kind]
    else:
        raise InvalidRequestError(
            f"{text!r} is not a field. Write a name, a type and perhaps a JSON path, like "
            f"`city STRING $.address.city`. The types are {', '.join(_FIELD_TYPES)} and "
            "DECIMAL(digits, scale)."
        )
    sql = SQL[statement].format(value=f"found[{position}]", type=duck_type)
    return Field(parts["name"], parts["path"] or f'$."{parts["name"]}"', sql)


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
    query: str
    """Over a relation `source` that has the file's columns, `bus`, `store` and `day`."""
    wide: bool
    """Whether it reads payloads or tags, which can be long."""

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
        columns = [(name, AVAILABLE[name]) for name in names] + [(f.name, f.sql) for f in fields]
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
            columns=", ".join(f'{sql} AS "{name}"' for name, sql in columns),
            paths=", ".join(literal(field.path) for field in fields) or "'$'",
            condition=" AND ".join([f"({topics})", *others]),
        )
        if options.combine:
            query = SQL["combine"].format(rows=query, combine=options.combine.strip().rstrip(";"))
        return cls(query, bool(fields or {"payload", "text", "data", "tags"} & set(names)))
