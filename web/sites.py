"""Tells, from what browsers must send, whether another site's page made a request."""

import re
from functools import lru_cache
from wsgiref.types import WSGIEnvironment

from bus_core.errors import ForbiddenError
from bus_core.settings import Settings, is_loopback

_PORT = re.compile(r":\d*$")


def _name(host: str) -> str:
    return _PORT.sub("", host.lower()).strip("[]").removesuffix(".")


@lru_cache(maxsize=64)
def _is_known(host: str, allowed: frozenset[str]) -> bool:
    name = _name(host)
    local = not host or name == "localhost" or name.endswith(".localhost") or is_loopback(name)
    return local or name in allowed


def follows_link(environ: WSGIEnvironment) -> bool:
    """The answer then goes to the user, and not to the page that they came from."""
    return environ["REQUEST_METHOD"] == "GET" and environ.get("HTTP_SEC_FETCH_DEST") == "document"


class Sites:
    def __init__(self, settings: Settings) -> None:
        self._hosts = frozenset(map(_name, settings.allowed_hosts))
        self._proxies = {host.lower() for host in settings.allowed_hosts}
        """With their ports: a page on another port of the same machine is another site's."""
        self._origins = {origin.lower().rstrip("/") for origin in settings.cors_origins}

    def require_host(self, environ: WSGIEnvironment) -> None:
        """A site can point its own name at loopback, and is then its own origin."""
        if not _is_known((host := environ.get("HTTP_HOST", ""))[:300], self._hosts):
            raise ForbiddenError(
                f"With no token, this bus answers only as localhost, not as {host[:300]!r}. "
                "Make a token with `bus token create`, or add the name to allowed_hosts."
            )

    def is_invited(self, origin: str | None) -> bool:
        return origin is not None and not self._origins.isdisjoint((origin, "*"))

    def is_foreign(self, environ: WSGIEnvironment) -> bool:
        """A GET by an image or a script tag has no Origin, and only Sec-Fetch-Site shows it."""
        if site := environ.get("HTTP_SEC_FETCH_SITE"):
            return site not in ("same-origin", "none")
        if (origin := environ.get("HTTP_ORIGIN")) is None:
            return False
        host = origin.partition("://")[2]
        return not host or (host != environ.get("HTTP_HOST") and host not in self._proxies)

    def require_invited(self, environ: WSGIEnvironment) -> None:
        if self.is_foreign(environ) and not self.is_invited(environ.get("HTTP_ORIGIN")):
            raise ForbiddenError(
                "A page from another site may not call this bus. Add its origin to cors_origins."
            )

    def require_own_page(self, environ: WSGIEnvironment) -> None:
        """For what a cookie allows. Browsers name the origin of every request that changes."""
        unproven = environ["REQUEST_METHOD"] not in ("GET", "HEAD") and "HTTP_ORIGIN" not in environ
        if unproven or self.is_foreign(environ):
            raise ForbiddenError(
                "A login holds only for the bus's own pages. Elsewhere, send a token. "
                "Behind a proxy, pass the Host header on, or add its name and any port to "
                "allowed_hosts."
            )
