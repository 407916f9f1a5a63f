from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus_core.times import EARLIEST_NS, LATEST_NS, format_time, parse_time
from bus_core.units import Age, Duration, Size, format_duration, format_size


@given(st.integers(EARLIEST_NS, LATEST_NS))
def test_a_written_time_reads_back_to_the_nanosecond(ns):
    assert parse_time(format_time(ns)) == ns


@given(st.integers(-(10**15), 9 * 10**15), st.integers(-1439, 1439))
def test_times_at_any_offset_agree_with_datetime(micros, minutes):
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=micros)
    text = moment.astimezone(timezone(timedelta(minutes=minutes))).isoformat()
    assert parse_time(text) == micros * 1000


@pytest.mark.parametrize(
    ("given_as", "written"),
    [
        ("2027-01-02t03:04:05.5z", "2027-01-02T03:04:05.500000000Z"),
        ("2027-01-02 08:34:05 05:30", "2027-01-02T03:04:05.000000000Z"),
        ("2016-12-31T23:59:60Z", "2017-01-01T00:00:00.000000000Z"),
        ("1969-12-31T23:59:59.9999999999Z", "1969-12-31T23:59:59.999999999Z"),
        ("1798859045123456789", "2027-01-02T03:04:05.123456789Z"),
    ],
)
def test_other_spellings_of_a_time_are_read(given_as, written):
    assert format_time(parse_time(given_as)) == written


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (1798859045, "like seconds"),
        (1798859045123, "like milliseconds"),
        (1798859045123456, "like microseconds"),
        ("2027-01-02T03:04:05", "with an offset"),
        ("2027-02-30T00:00:00Z", "not a time"),
        ("2262-01-01T00:00:00Z", "1678 to 2261"),
        ("1677-12-31T23:59:59Z", "1678 to 2261"),
        (2**63 - 1, "1678 to 2261"),
        (1.8e18, "not a time"),
        (True, "not a time"),
    ],
)
def test_a_doubtful_time_is_refused_with_its_cause(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(value)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Duration, "1.5", 1.5),
        (Duration, "500ms", 0.5),
        (Duration, "15m", 900),
        (Duration, "1h 30min", 5400),
        (Age, "7 Days", 7 * 86_400),
        (Size, "64MiB", 64 << 20),
        (Size, "1.1 kb", 1100),
        (Size, "2.01kb", 2010),
        (Size, str(2**53 + 1), 2**53 + 1),
    ],
)
def test_amounts_are_read_as_people_write_them(kind, text, value):
    assert kind.parse(text) == value


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *((Duration, text) for text in ("nan", "inf", "-1", "", "5 parsecs", "1h30", True)),
        *((Age, text) for text in ("6m", "6M", "1d 6m", "0")),
        *((Size, text) for text in ("-1", "64M", "", "1e9")),
    ],
)
def test_doubtful_amounts_are_refused(kind, text):
    with pytest.raises(ValueError, match=r"write|between|keeps nothing"):
        kind.parse(text)


@given(st.integers(1, 2**45), st.integers(1, 10**9))
def test_printed_amounts_read_back_closely(size, seconds):
    assert Size.parse(format_size(size)) == pytest.approx(size, rel=0.05)
    assert Duration.parse(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)
