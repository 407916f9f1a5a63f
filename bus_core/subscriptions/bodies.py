"""The JSON bodies of the subscriptions' API, shared by the server, its settings and the client."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from bus_core.patterns import Patterns
from bus_core.units import Duration

Mode = Literal["shared", "key_shared", "multicast"]
Name = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f-\x9f/*?]+$(?!\n)", max_length=128)]
UNNAMED = "~"
"""Starts a consumer's name that the client made up, and that will not come back."""


class SubscriptionSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """In an update, a field that is left out keeps its value, and `from` has no effect."""

    topics: Annotated[tuple[str, ...], Meta(min_length=1)] = ("*",)
    tags: dict[str, str] = {}
    mode: Mode = "shared"
    start: str = field(name="from", default="earliest")
    ack_timeout: Duration = Duration(30)
    max_attempts: Annotated[int, Meta(ge=1, le=10**9)] = 300
    backoff: Duration = Duration(1)
    max_backoff: Duration = Duration(300)
    max_in_flight: Annotated[int, Meta(ge=1, le=10**6)] = 100_000
    paused: bool = False
    dead_holds_key: bool = True
    forget_after: Duration = Duration(7 * 86_400)

    def __post_init__(self) -> None:
        Patterns.parse(self.topics)
        if not (self.ack_timeout and self.forget_after):
            raise ValueError("`ack_timeout` and `forget_after` must be more than 0")


class NamedSubscription(SubscriptionSettings, frozen=True, kw_only=True):
    name: Name


class ConsumerInfo(Struct, omit_defaults=True):
    """Only a multicast consumer has a `lag` of its own."""

    name: str
    in_flight: int
    idle_seconds: float
    lag: int | None = None


class SubscriptionInfo(NamedSubscription, frozen=True, kw_only=True, forbid_unknown_fields=False):
    """`lag` counts matching messages that are neither acked, dead nor removed.

    `lag_seconds` is the age of the oldest of them. In multicast both are the slowest consumer's.
    `damage` names a damaged file in its way; `lag` then counts only up to that file.
    """

    lag: int
    lag_seconds: float
    in_flight: int
    dead: int
    missed: int
    consumers: list[ConsumerInfo]
    damage: str | None = None


class SubscriptionList(Struct):
    subscriptions: list[SubscriptionInfo]


class Receipts(Struct, forbid_unknown_fields=True):
    receipts: list[str]


class Nack(Receipts, omit_defaults=True):
    """`delay` replaces the backoff. `dead` gives up now. `release` counts no attempt."""

    reason: str | None = None
    delay: Duration | None = None
    dead: bool = False
    release: bool = False


class Settled(Struct):
    """How many receipts took effect, and how many did not."""

    count: int
    stale: int


class Seek(Struct, forbid_unknown_fields=True):
    """In multicast, `consumer` moves one consumer alone."""

    start: str = field(name="from")
    consumer: str | None = None


class DeadLetters(Struct, forbid_unknown_fields=True):
    """The `seq` of dead letters as read from `!dead/<subscription>`. Unset, it means all."""

    seqs: list[Annotated[int, Meta(ge=1, le=2**63 - 1)]] | None = None


class Counted(Struct):
    count: int


class Standing(Struct, omit_defaults=True):
    """Where a subscription stands with one message. `done` is acked, skipped or discarded."""

    subscription: str
    state: Literal["queued", "in_flight", "retrying", "dead", "done"]
    attempt: int = 0
    consumer: str | None = None
