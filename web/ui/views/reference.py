"""The OpenAPI document, for people."""

from collections import defaultdict

from flask import Response

from bus_core.bus import Bus

from ...api.description import openapi
from ..pages import page, render


@page("/ui/api", "read")
def reference(bus: Bus) -> Response:
    document, groups = openapi(bus), defaultdict(list)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups[operation["tags"][0]].append((method.upper(), path, operation))
    return render("reference.html", document=document, groups=groups)
