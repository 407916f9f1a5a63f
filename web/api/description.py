"""The API's description of itself."""

from functools import cache
from typing import Any
from urllib.parse import quote

from flask import request

from bus_core.bus import Bus

from ..openapi import document
from ..routes import ROUTES, route


@cache
def _document() -> dict[str, Any]:
    return document(ROUTES)


@route("GET", "/openapi.json", "token")
def openapi(_bus: Bus) -> dict[str, Any]:
    """This API in OpenAPI 3.1."""
    return _document() | {"servers": [{"url": quote(request.script_root) or "/"}]}
