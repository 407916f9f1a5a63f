"""Decides from DuckDB's own syntax tree whether a query may run, and what it reads.

DuckDB's lock still lets a query write to a path that it may read, and show its own settings and
views. So only known kinds of query, tables and table functions get past here.
"""

from collections.abc import Iterator
from typing import Any

import duckdb
import msgspec

from bus_core.errors import InvalidSqlError
from bus_core.query.protocol import REPORTS, STORED, SYSTEM_TABLE, USERS_TABLE, Needs
from bus_core.statements import statements

SQL = statements("query")
Node = dict[str, Any]

_QUERIES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"}
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")
_INSPECTING = {
    "current_setting",
    "get_block_size",
    "getvariable",
    "json_serialize_plan",
    "pg_get_constraintdef",
    "pg_get_viewdef",
    "stats",
    "write_log",
}
_DERIVED = {
    "data": "payload",
    "event_time": "event_ns",
    "transmit_time": "transmit_ns",
    "receive_time": "receive_ns",
}
_READ_ONLY = "Only a query that reads is allowed: SELECT, DESCRIBE, SUMMARIZE or SHOW TABLES."


def _folded(name: str) -> str:
    """DuckDB ignores the case of ASCII letters alone."""
    return name.encode().lower().decode()


def _statement(query: str) -> str:
    """Without its semicolon, so that it can be part of another."""
    text, start = query.encode(), None
    for offset, kind in duckdb.tokenize(query):
        if text[offset : offset + 1] != b";":
            start = offset if start is None and kind != duckdb.token_type.comment else start
        elif start is not None:
            return text[start:offset].decode()
    return text[start:].decode()


def _parse(connection: duckdb.DuckDBPyConnection, query: str) -> Node:
    [(tree,)] = connection.execute(SQL["parse"], [query]).fetchall()
    parsed = msgspec.json.decode(tree)
    if parsed["error"]:
        if parsed["error_type"] == "parser":
            raise InvalidSqlError(f"Parser Error: {parsed['error_message']}")
        hint = " PIVOT needs its values listed, as in ON topic IN ('a', 'b')."
        raise InvalidSqlError(_READ_ONLY + hint * ("pivot" in query.lower()))
    if (count := len(parsed.get("statements", ()))) != 1:
        raise InvalidSqlError(f"Send one query; this text has {count}.")
    statement: Node = parsed["statements"][0]
    return statement


def _nodes(statement: Node) -> Iterator[tuple[Node, frozenset[str]]]:
    """Each node, with the names that WITH gives it."""
    pending: list[tuple[object, frozenset[str]]] = [(statement, frozenset())]
    while pending:
        node, scope = pending.pop()
        if isinstance(node, list):
            pending += [(each, scope) for each in node]
        elif isinstance(node, dict):
            for entry in node.get("cte_map", {}).get("map", ()):
                pending.append((entry["value"], scope))
                scope |= {_folded(entry["key"])}
            yield node, scope
            for field, child in node.items():
                if field == "right" and node.get("type") == "RECURSIVE_CTE_NODE":
                    name = _folded(node["cte_name"])
                    pending.append((child, scope | {name, f"recurring.{name}"}))
                elif field != "cte_map":
                    pending.append((child, scope))


class Screened:
    """A query that may run. Its `needs` name the reports that it wants, which may not exist."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, query: str) -> None:
        self.lists_tables = False
        self._tables: set[str] = set()
        self._words: set[str] = set()
        self._values: set[str] = set()
        self._row_names: set[str] = set()
        """A table's name or alias, used as a value, is a struct of all its columns."""
        self._takes_all = False
        if "\0" in query:
            raise InvalidSqlError("The query holds a NUL character; write it as chr(0).")
        self.text = _statement(query)
        try:
            if self.text != query.lstrip():
                _parse(connection, query)  # What was cut off may be another statement.
            statement = _parse(connection, self.text)
        except RecursionError:
            raise InvalidSqlError("The query is nested too deeply.") from None
        for node, scope in _nodes(statement):
            self._check(node, scope)
            self._note_columns(node)

    def _check(self, node: Node, scope: frozenset[str]) -> None:
        kind = node.get("type")
        if "cte_map" in node and kind not in _QUERIES:
            raise InvalidSqlError(_READ_ONLY)
        if (function := _folded(node.get("function_name", ""))) in _INSPECTING:
            raise InvalidSqlError(f"The function {function} is not allowed.")
        if kind == "BASE_TABLE":
            self._check_table(node, scope)
        elif kind == "TABLE_FUNCTION":
            if (function := _folded(node["function"]["function_name"])) not in _TABLE_FUNCTIONS:
                raise InvalidSqlError(
                    f"The table function {function} is not allowed. A query reads `messages` and "
                    f"`reports.<name>`, and may use {', '.join(_TABLE_FUNCTIONS)}."
                )
        elif kind == "SHOW_REF" and "query" not in node:
            listing = _folded(" ".join(self.text.split()))
            if listing not in ("show tables", "show all tables"):
                raise InvalidSqlError(_READ_ONLY)
            self.lists_tables = True

    def _check_table(self, node: Node, scope: frozenset[str]) -> None:
        path = [_folded(part) for part in node["qualified_name"]["path"]]
        name = ".".join(path)
        self._row_names |= {path[-1], _folded(node.get("alias", ""))}
        if name in scope and len(path) == 1 + name.startswith("recurring."):
            return
        if name not in (USERS_TABLE, SYSTEM_TABLE) and path[:-1] != [REPORTS]:
            raise InvalidSqlError(
                f"There is no table {name!r}. A query reads `messages`, `system_messages` and "
                "`reports.<name>`; SHOW TABLES lists them."
            )
        self._tables.add(name)

    def _note_columns(self, node: Node) -> None:
        """Errs towards more: any text counts, and whatever reaches columns without naming them."""
        for value in node.values():
            texts = value if isinstance(value, list) else [value]
            self._words.update(_folded(text) for text in texts if isinstance(text, str))
        self._values.update(map(_folded, node.get("column_names", [])[-1:]))
        if "function_name" in node:  # What comes before the name of `m.to_json()` is a value.
            self._values.update(map(_folded, node.get("qualified_name", {}).get("path", [])[:-1]))
        self._takes_all |= (
            node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
            or node.get("type") == "PIVOT"
            or node.get("ref_type") == "NATURAL"
            or (node.get("type") == "BASE_TABLE" and "column_name_alias" in node)
        )

    @property
    def needs(self) -> Needs:
        whole = self._takes_all or self._row_names & self._values
        named = {"seq"} | {_DERIVED.get(word, word) for word in self._words}
        return Needs(self._tables, [name for name in STORED.names if whole or name in named])
