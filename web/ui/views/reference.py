"""The OpenAPI document, for people."""

from flask import Response

from bus_core.bus import Bus

from ...api.description import openapi
from ..pages import page, render

_FIRST = ("publish", "read", "subscriptions", "topics", "sql")


@page("/ui/api", "token")
def reference(bus: Bus) -> Response:
    document = openapi(bus)
    groups: dict[str, list[object]] = {name: [] for name in _FIRST}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append((method.upper(), path, operation))
    return render("reference.html", document=document, groups=groups)
