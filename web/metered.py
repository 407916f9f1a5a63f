"""Counts and times requests."""

import time
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wsgi import ClosingIterator

from bus_core.metrics.counters import Counters


class Metered:
    def __init__(self, app: WSGIApplication, counters: Counters) -> None:
        self._app = app
        self._counters = counters

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        began = time.perf_counter()

        def start(status: str, *rest: Any) -> Any:
            # A label comes from the declared route, so no caller can make up new ones.
            rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
            route = f"{environ['REQUEST_METHOD'].upper()} {rule.rule}" if rule else "other"
            self._counters.answered(route, status[:3], time.perf_counter() - began)
            return start_response(status, *rest)

        self._counters.requests += 1
        body: Iterable[bytes] = []
        try:
            body = self._app(environ, start)
        finally:
            if isinstance(body, list):
                self._done()
        return body if isinstance(body, list) else ClosingIterator(body, self._done)

    def _done(self) -> None:
        self._counters.requests -= 1
