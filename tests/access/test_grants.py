from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus_core.access.grants import parse_grants
from bus_core.covering import covers
from bus_core.errors import BusError
from bus_core.patterns import parse_pattern

TOPICS = ["".join(each) for size in range(1, 6) for each in product("ab!", repeat=size)]
PATTERNS = st.text("ab!*?", min_size=1, max_size=4) | st.sampled_from(
    ["re:a.*", "re:ab?", "re:a|b", "re:(?i)A.*", "re:.*", "re:!a", "re:ab+"]
)


@given(PATTERNS, st.lists(PATTERNS, min_size=10, max_size=10))
def test_a_pattern_covers_another_only_if_it_matches_all_that_the_other_does(granted, asked):
    wide = parse_pattern(granted)
    for narrow in map(parse_pattern, asked):
        if covers(wide, narrow):
            assert [t for t in TOPICS if narrow.matches(t) and not wide.matches(t)] == []


@pytest.mark.parametrize(
    ("granted", "asked", "covered"),
    [
        ("orders.*", "orders.eu.*", True),
        ("*.eu.*", "orders.eu.?", True),
        ("orders.*", r"re:orders\.(a|b)", True),
        ("re:a|b", "b", True),
        ("re:a|b", "re:a|b", True),
        ("orders.*", "orders*", False),
        ("orders.?", "orders.*", False),
        ("orders.*", r"re:orders\.a|secret", False),
        ("*", "!dead/*", False),
    ],
)
def test_the_usual_patterns_are_told_apart(granted, asked, covered):
    assert covers(parse_pattern(granted), parse_pattern(asked)) == covered


@pytest.mark.parametrize("grant", ["write", "", "read:", "read:re:(", "pipeline:a.*", ":a"])
def test_a_grant_that_means_nothing_is_refused(grant):
    with pytest.raises(BusError):
        parse_grants([grant])
