"""Serving under a reverse proxy's path prefix."""

import re
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

# The prefix starts every link, so it may hold nothing that could lead to another site.
_PLAIN_PATH = re.compile(r"(/[\w~@+-][\w.~@+-]*)+/?", re.ASCII)


def under_prefix(app: WSGIApplication, url_prefix: str) -> WSGIApplication:
    """Makes the prefix the script root, whether or not the proxy took it off the path."""
    configured = f"/{url_prefix.strip('/')}".rstrip("/").encode().decode("latin-1")

    def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        forwarded = environ.get("HTTP_X_FORWARDED_PREFIX")
        plain = forwarded.rstrip("/") if forwarded and _PLAIN_PATH.fullmatch(forwarded) else ""
        if prefix := configured or plain:
            environ["SCRIPT_NAME"] = prefix
            if f"{environ['PATH_INFO']}/".startswith(f"{prefix}/"):
                environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix(prefix) or "/"
        return app(environ, start_response)

    return serve
