"""All the subscriptions of a bus, by name."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from gevent.lock import Semaphore

from bus_core import codec
from bus_core.clock import SteadyClock
from bus_core.errors import (
    BusError,
    CannotStartError,
    ConflictError,
    InvalidRequestError,
    LimitReachedError,
    NotFoundError,
)
from bus_core.log.cursor import parse_cursor
from bus_core.log.log import Log
from bus_core.log.removal import Rows
from bus_core.log.state import State
from bus_core.subscriptions import progress, redrive
from bus_core.subscriptions.bodies import (
    NamedSubscription,
    Standing,
    SubscriptionInfo,
    SubscriptionSettings,
)
from bus_core.subscriptions.claims import SubscriptionClaims
from bus_core.subscriptions.records import SQL
from bus_core.subscriptions.subscription import Subscription
from bus_core.threads import Chore

MAX_SUBSCRIPTIONS = 10_000
_SAVE_INTERVAL = 1.0


class Subscriptions:
    def __init__(
        self, state: State, log: Log, clock: SteadyClock, declared: tuple[NamedSubscription, ...]
    ) -> None:
        self._state = state
        self._log = log
        self._clock = clock
        self._changing = Semaphore()
        self._kept_at = clock.monotonic()
        self.named: dict[str, Subscription] = {}
        for name, saved, origin in state.read(SQL["subscriptions"]).fetchall():
            settings = codec.from_json(saved, SubscriptionSettings)
            self.named[name] = Subscription(name, settings, parse_cursor(origin), state, log, clock)
        log.retention.claims = SubscriptionClaims(self.named, log)
        for each in declared:
            self._declare(each)
        self.chore = Chore("subscriptions", self.keep_house, 0.05)

    def _declare(self, declared: NamedSubscription) -> None:
        given = codec.to_builtins(declared)
        del given["name"]
        if not declared.paused:
            del given["paused"]  # An operator's pause outlasts a restart.
        try:
            self.put(declared.name, given)
        except BusError as error:
            raise CannotStartError(f"The subscription {declared.name!r}: {error}") from None

    def __getitem__(self, name: str) -> Subscription:
        if name not in self.named:
            raise NotFoundError(
                f"There is no subscription {name!r}; see `bus subscriptions create`."
            )
        return self.named[name]

    def settings_after(self, name: str, given: Mapping[str, Any]) -> SubscriptionSettings:
        """What a `put` of these fields would leave."""
        old = codec.to_builtins(self.named[name].settings) if name in self.named else {}
        try:
            settings = codec.convert(old | dict(given), SubscriptionSettings)
        except msgspec.ValidationError as error:
            raise InvalidRequestError(f"{error}.".replace("`$.", "`")) from None
        if old and settings.mode != old["mode"]:
            raise ConflictError(f"{name!r} is {old['mode']}. To change its mode, delete it first.")
        return msgspec.structs.replace(settings, start=old.get("from", settings.start))

    def put(self, name: str, given: Mapping[str, Any]) -> None:
        with self._changing:
            settings = self.settings_after(name, given)
            if name in self.named:
                self.named[name].configure(settings)
                return
            if len(self.named) >= MAX_SUBSCRIPTIONS:
                raise LimitReachedError(f"There are {MAX_SUBSCRIPTIONS} subscriptions already.")
            origin = self._log.locator.cursor(0)
            new = Subscription(name, settings, origin, self._state, self._log, self._clock)
            try:
                new.seek(settings.start)
            finally:
                if new.feeds:  # It is there even if its save failed, and is saved again later.
                    self.named[name] = new

    def delete(self, name: str) -> None:
        """Its dead letters stay, to be read or erased."""
        with self._changing:
            self[name].delete()
            del self.named[name]

    def info(self, name: str) -> SubscriptionInfo:
        return progress.describe(self[name], self._log, self._clock)

    def infos(self) -> list[SubscriptionInfo]:
        return [self.info(name) for name in sorted(self.named) if name in self.named]

    def standings(self, seq: int) -> list[Standing]:
        """Where each subscription that matches a message stands with it."""
        batch = self._log.message(seq)
        message = Rows(batch, self._log.reader.topic_ids(batch))
        each = (self.named[name] for name in sorted(self.named) if name in self.named)
        return [found for one in each for found in progress.standings(one, self._log, message)]

    def redrive(self, name: str, seqs: list[int] | None) -> int:
        with self._changing:
            return redrive.clear(self[name], self._log, seqs, redrive=True)

    def discard(self, name: str, seqs: list[int] | None) -> int:
        with self._changing:
            return redrive.clear(self[name], self._log, seqs, redrive=False)

    def keep_house(self) -> None:
        now = self._clock.monotonic()
        if thorough := now - self._kept_at >= _SAVE_INTERVAL:
            self._kept_at = now
        for subscription in list(self.named.values()):
            if thorough:
                subscription.keep_house()
            elif subscription.consumers.waiting:
                subscription.keep_time()

    def close(self) -> None:
        self.chore.stop()
        for subscription in self.named.values():
            with suppress(BusError):
                subscription.ledger.save()
