"""Whether patterns match every topic that others ever could. No I/O."""

from functools import lru_cache

import re2

from bus_core.patterns import Pattern, Patterns, is_system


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


def covers_all(granted: Patterns | None, asked: Patterns) -> bool:
    """None is every topic."""
    return granted is None or all(any(covers(g, each) for g in granted) for each in asked)
