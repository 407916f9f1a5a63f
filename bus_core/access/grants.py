"""What `ACTION[:PATTERN]` means. No I/O."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, get_args

import re2

from bus_core.errors import InvalidRequestError
from bus_core.patterns import Pattern, Patterns, is_system, parse_pattern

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


@lru_cache(maxsize=4096)
def covers(granted: Pattern, asked: Pattern) -> bool:
    """True only if `granted` matches every topic that `asked` ever could. In doubt, False."""
    if asked.exact:
        return granted.matches(asked.text)
    if granted == asked:
        return True
    if granted.text.startswith("re:") or is_system(granted.text) != is_system(asked.text):
        return False
    # One glob is matched against the other's text, where a `*` is taken up only by a `*`.
    glob = f"{asked.prefix}*" if asked.text.startswith("re:") else asked.text
    parts = ({"*": ".*", "?": "[^*]"}.get(char) or re2.escape(char) for char in granted.text)
    return bool(re2.fullmatch("".join(parts), glob))
