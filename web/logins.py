"""Browsers' logins. They are kept in memory, so a restart ends them.

Cookies go to every port of a host, so the cookie is not the token itself.
"""

import math
import secrets
from collections import defaultdict, deque

from cachetools import TTLCache
from flask import Response, request

from bus_core.access.caller import Caller
from bus_core.bus import Bus

LOGIN_SECONDS = 12 * 3600
MOST_LOGINS = 1000
"""For each token. A further one ends that token's oldest, and never another's."""


class Logins:
    def __init__(self, bus: Bus) -> None:
        self._cookie = f"bus_login_{bus.log.journal.bus_id[:8]}"
        self._callers: TTLCache[str, Caller] = TTLCache(
            math.inf, LOGIN_SECONDS, bus.clock.monotonic
        )
        self._keys: defaultdict[Caller, deque[str]] = defaultdict(deque)

    def _key(self) -> str:
        return request.cookies.get(self._cookie, "")

    def find(self) -> Caller | None:
        caller = self._callers.get(self._key())
        return caller if caller and not caller.dismissed else None

    def begin(self, caller: Caller, response: Response) -> None:
        self._callers[key := secrets.token_urlsafe(32)] = caller
        (own := self._keys[caller]).append(key)
        if len(own) > MOST_LOGINS:
            self._callers.pop(own.popleft(), None)
        response.set_cookie(
            self._cookie,
            key,
            path=request.script_root or "/",
            # The origin says so even where a proxy ends TLS.
            secure=request.headers.get("Origin", "").startswith("https:"),
            httponly=True,
            samesite="Lax",
        )

    def end(self, response: Response) -> None:
        self._callers.pop(self._key(), None)
        response.delete_cookie(self._cookie, path=request.script_root or "/")
