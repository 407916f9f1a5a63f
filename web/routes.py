"""Declares a route together with its types, which validate its requests and describe it."""

import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec
from flask import Response, request

from bus_core.access.grants import Action
from bus_core.bus import Bus
from bus_core.errors import ShuttingDownError

from .incoming import arguments, json_body, parse_query
from .outgoing import respond

Need = Action | Literal["token", "anyone"]
"""What a token must allow; or that any token will do; or that none is needed."""
View = TypeVar("View", bound=Callable[..., Any])


@dataclass(frozen=True)
class Route:
    """A view takes `bus`, then any of `caller`, `query`, `body` (JSON) and the path's parameters.

    It returns a Response, None (204) or a value to send as JSON.
    """

    method: str
    path: str
    view: Callable[..., Any]
    action: Need
    takes: dict[str, Any]
    """By media type, the type of a body that the view reads itself."""
    gives: dict[str, Any]
    """By media type, the type of a Response that the view makes itself."""

    @property
    def hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.view, include_extras=True)

    def bind(self, bus: Bus) -> Callable[..., Response]:
        hints, view = self.hints, self.view
        body_type, checks_query = hints.get("body"), self.method != "GET" and "query" not in hints

        def dispatch(**in_path: str) -> Response:
            if bus.stopping:
                raise ShuttingDownError("The server is stopping. Retry shortly.")
            environ = request.environ
            given = arguments(environ, hints, in_path)
            if checks_query:  # An ignored `dry_run` must not delete anything.
                parse_query(environ, msgspec.Struct)
            if body_type:
                given["body"] = json_body(environ, body_type, bus.settings.max_request_size)
            return respond(environ, view(bus, **given))

        return dispatch


ROUTES: list[Route] = []


def route(
    method: str,
    path: str,
    action: Need,
    takes: dict[str, Any] | None = None,
    gives: dict[str, Any] | None = None,
) -> Callable[[View], View]:
    def declare(view: View) -> View:
        ROUTES.append(Route(method, path, view, action, takes or {}, gives or {}))
        return view

    return declare
