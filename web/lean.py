"""Flask, less the work that it would repeat for each request. Contexts and hooks all still run."""

from collections.abc import Callable
from typing import Any, cast

from flask import Flask, Request
from werkzeug.routing import MapAdapter, Rule

Match = tuple[Rule, dict[str, Any]]
_MOST_MATCHES = 20_000
_LONGEST_KEY = 400


class LeanFlask(Flask):
    def __init__(self, import_name: str) -> None:
        super().__init__(import_name, static_folder=None)
        self.matches: dict[tuple[str, ...], Match] = {}

    def create_url_adapter(self, request: Request | None) -> MapAdapter | None:
        if request is None:
            return super().create_url_adapter(None)
        return cast(MapAdapter, _LazyAdapter(self, request))

    def ensure_sync(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """Views wait in greenlets, so none is a coroutine."""
        return func


class _LazyAdapter:
    """Binds the URL map only for a request that is new, or that builds links."""

    __slots__ = ("_app", "_bound", "_request")

    def __init__(self, app: LeanFlask, request: Request) -> None:
        self._app, self._request = app, request
        self._bound: MapAdapter | None = None

    def _adapter(self) -> Any:
        self._bound = self._bound or Flask.create_url_adapter(self._app, self._request)
        return self._bound

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter(), name)

    def match(self, *, return_rule: bool) -> Match:
        request, matches = self._request, self._app.matches
        # Binding also checks the host, so a match holds for its own host alone.
        key = (request.method, request.path, request.environ.get("HTTP_HOST", ""))
        if not (found := matches.get(key)):
            found = self._adapter().match(return_rule=return_rule)
            if len(matches) >= _MOST_MATCHES:
                matches.clear()
            if sum(map(len, key)) <= _LONGEST_KEY:
                matches[key] = found
        return found[0], found[1].copy()
