"""The tokens as a running server knows them."""

import time
from contextlib import suppress

from bus_core import codec
from bus_core.access.caller import CALLER, Caller
from bus_core.access.keyring import FRESH_SECONDS, HOW_TO_MAKE_ONE, SQL
from bus_core.access.secret import digest
from bus_core.errors import BusError, UnauthorizedError
from bus_core.log.state import State
from bus_core.log.waiters import Waiters
from bus_core.settings import Settings

_PIPELINE_GRANTS = ("pipeline", "publish", "read", "consume", "sql")


class Tokens:
    def __init__(self, settings: Settings, state: State, waiters: Waiters) -> None:
        self._settings = settings
        self._state = state
        self._waiters = waiters
        self._rows: list[object] | None = None
        self._stale_at = 0.0
        self._callers: dict[bytes, Caller] = {}
        """By digest. Those of revoked tokens are dismissed."""
        self._anonymous: Caller | None = None
        self.read()
        waiters.confirm = self.confirm

    def admit_pipeline(self, secret: str) -> None:
        """The token of `bus up`'s own pipeline. It is not stored, so it locks nothing."""
        self._callers[digest(secret)] = Caller("(pipeline)", _PIPELINE_GRANTS)

    def read(self) -> None:
        self._stale_at = time.monotonic() + FRESH_SECONDS
        if (rows := self._state.read(SQL["tokens"]).fetchall()) == self._rows:
            return
        self._rows = rows
        for key, name, grants, _, revoked in rows:
            if key not in self._callers:
                self._callers[key] = Caller(name, codec.from_json(grants, list[str]))
            self._callers[key].dismissed = bool(revoked)
        # Revoking the last token must not open the bus to other machines, nor to a proxy.
        guarded = any(self._settings.allowed_hosts or not revoked for *_, revoked in rows)
        if self._settings.is_local and not guarded:
            self._anonymous = self._anonymous or Caller("", ["admin"])
        elif self._anonymous:
            self._anonymous.dismissed, self._anonymous = True, None
        self._waiters.wake_all()

    def _freshen(self) -> None:
        if time.monotonic() >= self._stale_at:
            with suppress(BusError):  # Reads go on while the disk fails; the chore reports it.
                self.read()

    @property
    def open(self) -> bool:
        """Whether a request needs no token."""
        self._freshen()
        return self._anonymous is not None

    def identify(self, secret: str | None) -> Caller:
        self._freshen()
        caller = (self._callers.get(digest(secret)) if secret else None) or self._anonymous
        if caller and not caller.dismissed:
            return caller
        if secret:
            raise UnauthorizedError("The token is not one of this bus's, or it has been revoked.")
        raise UnauthorizedError(
            "This bus needs a token. Send it as `Authorization: Bearer …`, or set BUS_TOKEN. "
            f"The bus's owner makes one with `{HOW_TO_MAKE_ONE} DIR`."
        )

    def confirm(self) -> None:
        """Ends the present request if its caller is no longer let in."""
        self._freshen()
        CALLER.get().require_standing()
