"""A caller may use a subscription only if it may consume all that the subscription can match.

A subscription can also hold what it no longer matches: dead and redriven letters from before its
topics changed, or from an earlier one of its name. So what it hands over is checked too.
"""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bus_core.access.caller import Caller
from bus_core.bus import Bus
from bus_core.errors import ForbiddenError
from bus_core.log.eraser import ORIGIN_TAG
from bus_core.patterns import Patterns
from bus_core.subscriptions.redrive import read_letters
from bus_core.subscriptions.subscription import Subscription


def _refusal(caller: Caller, name: str) -> ForbiddenError:
    return ForbiddenError(
        f"The subscription {name!r} has topics that the token {caller.name!r} may not consume. "
        "Use a token that allows all of them, or another subscription."
    )


def may_use(bus: Bus, caller: Caller, name: str) -> bool:
    if caller.topics("consume") is None:
        return True
    found = bus.subscriptions.named.get(name)
    return found is not None and caller.covers("consume", Patterns.parse(found.settings.topics))


def usable(bus: Bus, caller: Caller) -> list[str]:
    return [name for name in sorted(bus.subscriptions.named) if may_use(bus, caller, name)]


def subscription(bus: Bus, caller: Caller, name: str) -> Subscription:
    found = bus.subscriptions[name]
    if not may_use(bus, caller, name):
        raise _refusal(caller, name)
    return found


def require_messages(caller: Caller, name: str, topics: pa.Array) -> None:
    granted = caller.topics("consume")
    if granted is not None and not all(map(granted.matches, topics.unique().to_pylist())):
        raise _refusal(caller, name)


def require_letters(bus: Bus, caller: Caller, name: str) -> None:
    if caller.topics("consume") is not None:
        for letters in read_letters(bus.log, name):
            require_messages(caller, name, pc.map_lookup(letters["tags"], ORIGIN_TAG, "first"))


def require_put(bus: Bus, caller: Caller, name: str, given: Mapping[str, Any]) -> None:
    if name not in bus.subscriptions.named:
        require_letters(bus, caller, name)
    if name in bus.subscriptions.named:  # Also if it came while the letters were read.
        subscription(bus, caller, name)
    topics = bus.subscriptions.settings_after(name, given).topics
    caller.require_patterns("consume", Patterns.parse(topics))
