"""What every page has: a declared action, a checked query, strict headers and an error page."""

import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flask import Response, render_template, request, url_for

from bus_core.access.caller import CALLER
from bus_core.access.grants import Action
from bus_core.bus import Bus
from bus_core.errors import BusError
from bus_core.patterns import Patterns

from ..incoming import arguments
from ..outgoing import compressed, reply
from ..routes import Need, View

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


@dataclass(frozen=True)
class Page:
    """A view takes `bus`, then any of `caller`, `query` and the path's parameters."""

    path: str
    view: Callable[..., Response]
    action: Need
    linkable: bool
    """False if it does so much work that another site may not link to it."""

    def bind(self, bus: Bus) -> Callable[..., Response]:
        hints = typing.get_type_hints(self.view, include_extras=True)

        def dispatch(**in_path: str) -> Response:
            environ = request.environ
            response = self.view(bus, **arguments(environ, hints, in_path))
            bus.sql.workers.warm()  # So that Reports and SQL need not wait for it.
            return compressed(environ, response)

        return dispatch


PAGES: list[Page] = []


def page(path: str, action: Need, *, linkable: bool = True) -> Callable[[View], View]:
    def declare(view: View) -> View:
        PAGES.append(Page(path, view, action, linkable))
        return view

    return declare


def visible(action: Action = "read") -> Patterns | None:
    """The topics that the caller may see, if not all."""
    return CALLER.get().topics(action)


def render(template: str, code: int = 200, /, **context: Any) -> Response:
    html = render_template(template, **context).encode()
    return reply(html, "text/html; charset=utf-8", status=code)


def here(endpoint: str | None = None, **changes: object) -> str:
    """This request's address with some parameters changed. None takes one away."""
    given: dict[str, Any] = request.args.to_dict(flat=False) | (request.view_args or {}) | changes
    given.pop("token", None)
    return url_for(endpoint or str(request.endpoint), **given)


def show_problem(error: BusError) -> Response:
    template = "parts/problem.html" if "HX-Request" in request.headers else "problem.html"
    return render(template, error.status, problem=error.problem())


def protect(response: Response) -> Response:
    for name, value in (
        ("Content-Security-Policy", POLICY),
        ("X-Content-Type-Options", "nosniff"),
        ("Referrer-Policy", "same-origin"),
        ("Cache-Control", "no-store"),
    ):
        response.headers.setdefault(name, value)
    return response
