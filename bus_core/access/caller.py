"""Who is asking, and whether they may. No I/O.

A refusal depends on the token and the request alone, so it tells nothing about what exists.
"""

import re
from collections.abc import Iterable, Sequence
from contextvars import ContextVar

from bus_core.access.grants import Action, parse_grants
from bus_core.covering import covers_all
from bus_core.errors import ForbiddenError, UnauthorizedError
from bus_core.patterns import USER_TOPICS, Patterns

_NO_TOPICS = Patterns()
_LASTING = "lasting:"
_RANDOM_AND_LASTING = re.compile(f"{_LASTING}[0-9a-f]{{32}}")


class Caller:
    def __init__(self, name: str, grants: Sequence[str]) -> None:
        self.name = name
        """Its token's, or empty."""
        self.is_admin = any(grant.partition(":")[0] == "admin" for grant in grants)
        self.dismissed = False
        self._scopes = parse_grants(grants)

    def topics(self, action: Action) -> Patterns | None:
        """None if there is no limit."""
        return self._scopes.get(action, _NO_TOPICS)

    def covers(self, action: Action, asked: Patterns = USER_TOPICS) -> bool:
        """Whether it may do this to every topic that the patterns could ever match."""
        return covers_all(self.topics(action), asked)

    def refusal(self, grant: str) -> ForbiddenError:
        return ForbiddenError(
            f"The token {self.name!r} does not allow this. Use one made with --allow {grant!r}."
        )

    def require_standing(self) -> None:
        """For a request that has waited since it was let in."""
        if self.dismissed:
            raise UnauthorizedError(
                "The token has been revoked." if self.name else "This bus now needs a token."
            )

    def require(self, action: Action) -> None:
        if action not in self._scopes:
            raise self.refusal(action)

    def require_topics(self, action: Action, topics: Iterable[str]) -> None:
        if (granted := self.topics(action)) is not None:
            for topic in topics:
                if not granted.matches(topic):
                    raise self.refusal(f"{action}:{topic[:255]}")

    def require_patterns(self, action: Action, asked: Patterns) -> None:
        for pattern in asked:
            if not self.covers(action, Patterns([pattern])):
                raise self.refusal(f"{action}:{pattern.text}")

    def narrowing(self, asked: Patterns) -> Patterns | None:
        """What a read may see. A wildcard is narrowed, but a forbidden name is a mistake."""
        self.require_topics("read", (pattern.text for pattern in asked if pattern.exact))
        return self.topics("read")

    def producer(self, name: str) -> str:
        """So that no token is given another's answer, or spoils its batch numbers.

        A lasting name keeps its prefix. One that is random needs no token to keep others out, so
        an import can resume under another.
        """
        if not self.name or _RANDOM_AND_LASTING.fullmatch(name):
            return name
        return f"{_LASTING * name.startswith(_LASTING)}{self.name}/{name}"


NOBODY = Caller("", ())
CALLER: ContextVar[Caller] = ContextVar("caller", default=NOBODY)
"""Of the request that this greenlet serves."""
