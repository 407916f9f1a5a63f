"""Every request passes here first, before any of its body is read.

The door settles who calls, and that they may do the route's action on some topic. The view
checks which topics.
"""

from typing import NamedTuple
from wsgiref.types import WSGIEnvironment

from flask import request
from werkzeug.datastructures import Authorization

from bus_core.access.caller import CALLER, NOBODY, Caller
from bus_core.bus import Bus
from bus_core.errors import ForbiddenError

from .incoming import query_value
from .logins import Logins
from .routes import Need
from .sites import Sites, follows_link


class Rule(NamedTuple):
    need: Need
    linkable: bool = False
    """Whether another site may link to it."""


_UNDECLARED = Rule("token")


class Door:
    def __init__(self, bus: Bus) -> None:
        self._tokens = bus.tokens
        self.sites = Sites(bus.settings)
        self.logins = Logins(bus)
        self.rules: dict[str | None, Rule] = {}
        """By endpoint."""

    def admit(self) -> None:
        environ, (need, linkable) = request.environ, self.rules.get(request.endpoint, _UNDECLARED)
        linked = linkable and follows_link(environ)
        CALLER.set(NOBODY)
        if is_open := self._tokens.open:
            self.sites.require_host(environ)
        if environ["REQUEST_METHOD"] == "OPTIONS":  # A preflight has no token, and runs no view.
            return
        if is_open and not linked:
            self.sites.require_invited(environ)
        if need != "anyone":
            CALLER.set(caller := self._identify(environ, linked=linked))
            if need != "token":
                caller.require(need)

    def _identify(self, environ: WSGIEnvironment, *, linked: bool) -> Caller:
        header = environ.get("HTTP_AUTHORIZATION", "")
        if header[:7].lower() == "bearer ":
            return self._tokens.identify(header[7:].strip())
        if secret := query_value(environ, "token"):
            if (caller := self._tokens.identify(secret)).is_admin and caller.name:
                raise ForbiddenError(
                    "An admin token may not travel in a URL, which proxies and browsers record. "
                    "Send it as `Authorization: Bearer …`."
                )
            return caller
        # A browser adds these two by itself, whichever page asks.
        if "HTTP_COOKIE" in environ and (known := self.logins.find()):
            if not linked:
                self.sites.require_own_page(environ)
            return known
        if header and (basic := Authorization.from_header(header)):
            if not linked:
                self.sites.require_invited(environ)
            return self._tokens.identify(basic.password)
        return self._tokens.identify(None)
