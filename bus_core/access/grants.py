"""What `ACTION[:PATTERN]` means. No I/O."""

from collections.abc import Iterable
from typing import Literal, get_args

from bus_core.errors import InvalidRequestError
from bus_core.patterns import Patterns, parse_pattern

Action = Literal["publish", "read", "consume", "sql", "erase", "pipeline", "admin"]
ACTIONS: tuple[Action, ...] = get_args(Action)
Scopes = dict[Action, Patterns | None]
"""The topics of each allowed action. None is all of them, the server's own included."""
_ON_TOPICS: tuple[Action, ...] = ("publish", "read", "consume", "sql", "erase")


def _meaning(grant: str) -> dict[Action, str | None]:
    name, colon, pattern = grant.partition(":")
    if colon:
        parse_pattern(pattern)
    whole = not colon or pattern == "*"
    if name == "admin":
        return dict.fromkeys(ACTIONS) if whole else dict.fromkeys(_ON_TOPICS, pattern)
    if name == "pipeline":
        if not whole:
            raise InvalidRequestError("`pipeline` takes no pattern: it seals and reads all files.")
        return {"pipeline": None, "read": "*"}
    for action in _ON_TOPICS:
        if name == action:
            return {action: pattern if colon else None}
    raise InvalidRequestError(f"{name!r} is not an action; there are {', '.join(ACTIONS)}.")


def parse_grants(grants: Iterable[str]) -> Scopes:
    texts: dict[Action, list[str | None]] = {}
    for grant in grants:
        for action, pattern in _meaning(grant).items():
            texts.setdefault(action, []).append(pattern)
    return {
        action: None if None in patterns else Patterns.parse(filter(None, patterns))
        for action, patterns in texts.items()
    }
