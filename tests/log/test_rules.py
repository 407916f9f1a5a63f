"""Patterns, days and settings."""

import re
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus_core.days import day_at, parse_offset
from bus_core.errors import CannotStartError, InvalidPatternError
from bus_core.log.stores import folder_name
from bus_core.patterns import parse_pattern
from bus_core.settings import load_settings

TOPICS = st.text("ab.[]é\\", min_size=1, max_size=6)
ZONES = st.sampled_from(
    [
        parse_offset("+14:00"),
        parse_offset("-11:30"),
        ZoneInfo("America/Santiago"),
        ZoneInfo("Europe/Berlin"),
    ]
)


@given(st.text("ab.[]é\\*?", min_size=1, max_size=6), TOPICS)
def test_a_glob_has_two_wildcards_and_all_else_is_literal(glob, topic):
    regex = "".join({"*": ".*", "?": "."}.get(char, re.escape(char)) for char in glob)
    assert parse_pattern(glob).matches(topic) == bool(re.fullmatch(regex, topic))


@given(st.sampled_from(["a.b", "a|b+", "(?i)AB.*", "é[ab]*", "a*", ".*b", "(ab|a[.])+"]), TOPICS)
def test_a_regular_expression_matches_the_whole_topic(regex, topic):
    assert parse_pattern(f"re:{regex}").matches(topic) == bool(re.fullmatch(regex, topic))


def test_only_a_glob_that_starts_with_a_bang_matches_the_servers_topics():
    texts = ["*", "?dead/x", "re:.*", "re:!dead/x", "!*", "!dead/x"]
    assert [t for t in texts if parse_pattern(t).matches("!dead/x")] == ["!*", "!dead/x"]


@pytest.mark.parametrize("text", ["", "re:(", "re:(a)\\1", "x" * 2000])
def test_a_wrong_pattern_is_refused(text):
    with pytest.raises(InvalidPatternError):
        parse_pattern(text)


@given(st.lists(st.tuples(st.integers(0, 40 * 3600), ZONES), min_size=2, max_size=20))
def test_days_only_move_forward_whatever_the_zone_does(steps):
    ns, day = 1_806_000_000 * 10**9, None
    for seconds, zone in steps:
        ns += seconds * 10**9
        before, day = day, day_at(ns, zone, day)
        assert ns < day.end_ns
        assert not before or day == before or (ns >= before.end_ns and day.date > before.date)


def test_a_day_with_a_change_to_summer_time_has_23_hours():
    berlin = ZoneInfo("Europe/Berlin")
    saturday = day_at(1_806_148_800 * 10**9, berlin)
    sunday = day_at(saturday.end_ns, berlin, saturday)
    assert (str(sunday.date), timedelta(seconds=(sunday.end_ns - saturday.end_ns) / 1e9)) == (
        "2027-03-28",
        timedelta(hours=23),
    )


@given(st.lists(st.text(min_size=1, max_size=80), min_size=2, max_size=2, unique=True))
def test_store_folders_are_plain_and_distinct(names):
    first, second = map(folder_name, names)
    assert first != second
    assert re.fullmatch(r"[a-z0-9][a-z0-9_.~-]{0,63}", first)


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    (config := tmp_path / "bus.toml").write_text(
        'retention = "1d"\nmax_waiters = 1\ntimezone = "Asia/Tokyo"'
    )
    environ = {"BUS_RETENTION": "2d", "BUS_MAX_WAITERS": "2", "BUS_URL": "ignored"}
    settings = load_settings(
        {"max_waiters": "3", "utc_offset": "+5:30", "address": None}, config, environ
    )
    assert (settings.retention, settings.max_waiters) == (2 * 86_400, 3)
    assert settings.zone == parse_offset("+05:30")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('retension = "1d"', "retension"),
        ('retention = "3m"', "minutes or months"),
        ('max_file_size = "big"', "max_file_size"),
        ('timezone = "Mars/Base"', "timezone"),
        ('address = "42000"', "address"),
        ('[[stores]]\nname = "a"\ntopics = ["re:("]', r"stores\[0\]"),
        ('[[stores]]\nname = "a"\ntopics = ["a"]\nwhen_full = "drop"', "when_full"),
        ('[[subscriptions]]\nname = "a"\nmode = "fanout"', "mode"),
        ("retention = 1d", "line 1"),
    ],
)
def test_a_wrong_setting_stops_the_start_and_is_named(tmp_path, text, named):
    (config := tmp_path / "bus.toml").write_text(text)
    with pytest.raises(CannotStartError, match=named):
        load_settings({}, config, {})
