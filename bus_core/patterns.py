"""Topic patterns. No I/O.

A pattern matches the whole topic, in time linear in its length. Only a glob that starts with `!`
matches the server's own topics.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from operator import eq

import re2

from bus_core.errors import InvalidPatternError

MAX_PATTERNS = 1000
MAX_PATTERN_LENGTH = 1024
_WILDCARD = re.compile(r"[*?]")


def is_system(name: str) -> bool:
    """Whether a topic or store is the server's own."""
    return name.startswith("!")


@dataclass(frozen=True, slots=True)
class Pattern:
    text: str
    prefix: str = field(compare=False)
    """What every matching topic starts with."""
    _fullmatch: Callable[[str], object] = field(compare=False, repr=False)

    @property
    def exact(self) -> bool:
        return self.prefix == self.text

    def matches(self, topic: str) -> bool:
        return (
            topic.startswith(self.prefix)
            and is_system(topic) == is_system(self.text)
            and bool(self._fullmatch(topic))
        )


def _parse_regex(text: str) -> Pattern:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 1 << 20
    try:
        regex = re2.compile(text.removeprefix("re:"), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise InvalidPatternError(f"{text!r} is not an RE2 expression: {cause}.") from None
    try:
        least, most = regex.possiblematchrange(64)
        prefix = bytes(
            a for a, _ in takewhile(lambda pair: eq(*pair), zip(least, most, strict=False))
        )
    except re2.error:  # RE2 finds no bounds for an expression that can start with any byte.
        prefix = b""
    return Pattern(text, prefix.decode(errors="ignore"), regex.fullmatch)


@lru_cache(maxsize=256)
def parse_pattern(text: str) -> Pattern:
    if not 0 < len(text) <= MAX_PATTERN_LENGTH:
        raise InvalidPatternError(
            f"A pattern has 1 to {MAX_PATTERN_LENGTH} characters; `*` matches every topic."
        )
    if text.startswith("re:"):
        return _parse_regex(text)
    prefix = _WILDCARD.split(text, maxsplit=1)[0]
    if prefix == text:
        return Pattern(text, text, text.__eq__)
    if prefix + "*" == text:
        return Pattern(text, prefix, bool)
    return Pattern(text, prefix, re.compile(fnmatch.translate(text.replace("[", "[[]"))).match)


class Patterns(tuple[Pattern, ...]):
    """Matches the topics that any of its patterns match."""

    __slots__ = ()

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Patterns":
        distinct = dict.fromkeys(texts)
        if len(distinct) > MAX_PATTERNS:
            raise InvalidPatternError(f"At most {MAX_PATTERNS} patterns are taken at once.")
        return cls(map(parse_pattern, distinct))

    def matches(self, topic: str) -> bool:
        return any(pattern.matches(topic) for pattern in self)

    def texts(self) -> list[str]:
        return [pattern.text for pattern in self]


USER_TOPICS = Patterns.parse(["*"])
ALL_TOPICS = Patterns.parse(["*", "!*"])
