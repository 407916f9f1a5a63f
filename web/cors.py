"""Lets pages from the configured origins call the API."""

from flask import Response, request

from .sites import Sites

_EXPOSED = (
    "Bus-Cursor, Bus-Gap, Bus-Count, Bus-Ended, Bus-Mode, Bus-Ack-Timeout, Bus-Truncated, "
    "Retry-After, Content-Disposition"
)
_PREFLIGHT_SECONDS = "3600"


class Cors:
    """Credentials are never allowed, so a page has only the rights of a token that it holds."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites

    def allow(self, response: Response) -> Response:
        headers, origin = response.headers, request.headers.get("Origin")
        headers.add("Vary", "Origin")
        if origin and self._sites.is_invited(origin):
            headers["Access-Control-Allow-Origin"] = origin
            headers["Access-Control-Expose-Headers"] = _EXPOSED
            if request.method == "OPTIONS":
                asked = request.headers.get("Access-Control-Request-Headers", "")
                headers["Access-Control-Allow-Methods"] = headers.get("Allow", "")
                headers["Access-Control-Allow-Headers"] = asked
                headers["Access-Control-Max-Age"] = _PREFLIGHT_SECONDS
        return response
