"""The OpenAPI 3.1 document, made from the routes and the types that validate their requests."""

import inspect
import re
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from flask import Response
from msgspec import _json_schema

from bus_core import codec, wire
from bus_core.bus import VERSION
from bus_core.errors import Problem

from .routes import Route

Json = dict[str, Any]
_PATH_PARAMETER = re.compile(r"<(?:\w+:)?(\w+)>")
_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "basic": {"type": "http", "scheme": "basic", "description": "The token is the password."},
    "query": {"type": "apiKey", "in": "query", "name": "token", "description": "Never `admin`."},
}
# msgspec writes defaults into a schema without asking for a hook, and ours may be Scalars.
vars(_json_schema)["to_builtins"] = lambda default, **_: codec.to_builtins(default)


def _alternatives(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _scalar_schema(kind: type[codec.Scalar]) -> Json:
    return dict(kind.schema)


def _without_null(schema: Json) -> None:
    """A query leaves a parameter out; it cannot say null."""
    if options := schema.pop("anyOf", None):
        options = [option for option in options if option != {"type": "null"}]
        schema.update((options[0] if len(options) == 1 else {"anyOf": options}) | schema)
    if None in schema.get("enum", ()):
        schema["enum"].remove(None)


class _Schemas:
    """Hands out empty schemas and fills them in together, so that they share their components."""

    def __init__(self) -> None:
        self._asked: list[tuple[Any, Json]] = []

    def of(self, kind: Any) -> Json:
        schema: Json = {}
        self._asked.append((kind, schema))
        return schema

    def content(self, by_media_type: dict[str, Any]) -> Json:
        return {name: {"schema": self._body(kind)} for name, kind in by_media_type.items()}

    def _body(self, kind: Any) -> Json:
        if kind is bytes:
            return {"type": "string", "format": "binary"}
        if isinstance(kind, list):
            return self.of(kind[0]) if len(kind) == 1 else {"anyOf": list(map(self.of, kind))}
        return self.of(kind)

    def fill(self) -> Json:
        schemas, components = msgspec.json.schema_components(
            [kind for kind, _ in self._asked],
            schema_hook=_scalar_schema,
            ref_template="#/components/schemas/{name}",
        )
        for (_, empty), schema in zip(self._asked, schemas, strict=True):
            empty.update(schema)
        return components


def _parameters(route: Route, schemas: _Schemas) -> list[Json]:
    hints = route.hints
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.of(hints[name])}
        for name in _PATH_PARAMETER.findall(route.path)
    ]
    for field in msgspec.structs.fields(hints.get("query", msgspec.Struct)):
        schema = schemas.of(field.type)
        if field.default is not None and field.default is not msgspec.NODEFAULT:
            schema["default"] = field.default
        parameters.append(
            {"name": field.encode_name, "in": "query", "required": field.required, "schema": schema}
        )
    return parameters


def _responses(route: Route, schemas: _Schemas) -> Json:
    returned = _alternatives(route.hints["return"])
    values = [kind for kind in returned if kind not in (Response, NoneType)]
    responses: Json = {}
    if gives := ({wire.JSON: values} if values else {}) | route.gives:
        responses["200"] = {"description": "Success", "content": schemas.content(gives)}
    if NoneType in returned:
        responses["204"] = {"description": "Success, with nothing to send"}
    failure = {"description": "An error", "content": schemas.content({wire.PROBLEM: Problem})}
    return responses | {"4XX": failure, "5XX": failure}


def _operation(route: Route, schemas: _Schemas) -> Json:
    summary, _, description = (inspect.getdoc(route.view) or "").partition("\n\n")
    operation: Json = {
        "operationId": route.view.__name__,
        "tags": [route.view.__module__.rpartition(".")[2]],
        "summary": summary,
        "description": description,
        "x-action": route.action,
        "parameters": _parameters(route, schemas),
        "responses": _responses(route, schemas),
    }
    if route.action == "anyone":
        operation["security"] = []
    body = route.hints.get("body")
    if takes := ({wire.JSON: body} if body else {}) | route.takes:
        operation["requestBody"] = {"content": schemas.content(takes)}
    return operation


def document(routes: Iterable[Route]) -> Json:
    schemas = _Schemas()
    paths: dict[str, Json] = {}
    for route in routes:
        path = paths.setdefault(_PATH_PARAMETER.sub(r"{\1}", route.path), {})
        path[route.method.lower()] = _operation(route, schemas)
    components = schemas.fill()
    for operation in (each for path in paths.values() for each in path.values()):
        for parameter in operation["parameters"]:
            _without_null(parameter["schema"])
            if description := parameter["schema"].pop("description", None):
                parameter["description"] = description
    described: Json = codec.to_builtins(
        {
            "openapi": "3.1.0",
            "info": {"title": "bus-core", "version": VERSION},
            "paths": paths,
            # The empty one is for a bus that has no token.
            "security": [*({name: []} for name in _SCHEMES), {}],
            "components": {"schemas": components, "securitySchemes": _SCHEMES},
        }
    )
    return described
