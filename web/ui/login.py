"""Logging in and out."""

import re
from urllib.parse import parse_qsl, quote, urlencode

from flask import Blueprint, Response, request, url_for

from bus_core.bus import Bus
from bus_core.errors import BusError, UnauthorizedError

from ..door import Door, Rule
from ..incoming import read_body
from ..outgoing import error_headers, reply
from .pages import render

_FORM_BYTES = 16 << 10
# Browsers take `//host` and `/\host` for another site, and drop tabs and line breaks first.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def _go(path: str = "") -> Response:
    target = path if _OWN_PATH.fullmatch(path) else url_for("ui.overview")
    return reply(b"", "text/plain", [("Location", target)], 303)


def _form(then: str, error: BusError, refusal: str = "") -> Response:
    response = render("login.html", error.status, then=then, refusal=refusal)
    response.headers.extend([*error_headers(error), ("HX-Refresh", "true")])
    return response


def ask_to_log_in(error: UnauthorizedError) -> Response:
    """In place of the page that was asked for, to which it then leads."""
    query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
    path = quote(request.script_root + request.path)
    return _form(f"{path}?{query}".removesuffix("?"), error)


def register_login(blueprint: Blueprint, bus: Bus, door: Door) -> None:
    def login() -> Response:
        if request.method != "POST":
            return _go()
        door.sites.require_own_page(request.environ)
        form = dict(parse_qsl(read_body(request.environ, _FORM_BYTES).decode(errors="replace")))
        try:
            caller = bus.tokens.identify(form.get("token", "").strip())
        except UnauthorizedError as error:
            return _form(form.get("then", ""), error, error.detail)
        door.logins.begin(caller, response := _go(form.get("then", "")))
        return response

    def logout() -> Response:
        door.sites.require_own_page(request.environ)
        door.logins.end(response := _go())
        return response

    blueprint.add_url_rule("/ui/login", view_func=login, methods=["GET", "POST"])
    blueprint.add_url_rule("/ui/logout", view_func=logout, methods=["POST"])
    blueprint.register_error_handler(UnauthorizedError, ask_to_log_in)
    door.rules |= dict.fromkeys(("ui.login", "ui.logout", "ui.static"), Rule("anyone"))
