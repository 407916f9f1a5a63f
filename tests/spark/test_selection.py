"""The rules of the data source that need no Spark session."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from bus_core.spark_jobs.options import parse_options, split_list
from bus_core.spark_jobs.partitions import PARTITION_FILES, share_out
from bus_core.spark_jobs.scan import Scanner
from bus_core.spark_jobs.selection import Selection
from hypothesis import given, settings
from hypothesis import strategies as st

from bus_core.bodies import FileInfo
from bus_core.errors import BusError
from bus_core.patterns import Patterns
from bus_core.schema import MESSAGES


def select(messages, **options):
    scanner = Scanner(Selection.of(parse_options(options)), "here")
    scanner.schema()
    rows = pa.RecordBatch.from_pylist([{"topic": "a"} | row for row in messages], MESSAGES)
    return scanner.page(rows).read_all().to_pylist()


@settings(max_examples=60)
@given(
    st.lists(
        st.text("ab!.*?['\\,é{%", min_size=1, max_size=3)
        | st.sampled_from(["re:a.*", "re:.{1,2}", "re:a|b'", "re:(?i)É"]),
        min_size=1,
        max_size=2,
    )
)
def test_duckdb_matches_the_topics_that_the_server_does(patterns):
    letters = "ab!.['\\,é{%"
    topics = [*letters, *(a + b for a in letters for b in letters), "ab.a", "!a.b"]
    rows = select([{"topic": t} for t in topics], topics=json.dumps(patterns), columns="topic")
    assert [row["topic"] for row in rows] == list(filter(Patterns.parse(patterns).matches, topics))


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("a, b.*,", ["a", "b.*"]),
        ("re:a{1,2}, re:[,;]", ["re:a{1,2}", "re:[,;]"]),
        ("x DECIMAL(9, 2), y", ["x DECIMAL(9, 2)", "y"]),
        ('["a, b", "\\ud83d\\ude00"]', ["a, b", "😀"]),
        (str(["it's", "b"]), ["it's", "b"]),
        (str(("a",)), ["a"]),
        ("[]", []),
        ("[eu]", ["[eu]"]),
    ],
)
def test_a_list_may_be_written_in_any_usual_way(text, items):
    assert split_list(text) == items


@pytest.mark.parametrize(
    ("field", "payload", "value"),
    [
        ("v", b'{"v": "it\'s"}', "it's"),
        ("v bigint", b'{"v": 9007199254740993}', 9007199254740993),
        ("v BIGINT", b'{"v": "12"}', 12),
        ("v BIGINT", b'{"v": 1.5}', None),
        ("v INT", b'{"v": 3000000000}', None),
        ("v DECIMAL(18, 2)", b'{"v": 19.99}', Decimal("19.99")),
        ("v DECIMAL(38, 4)", b'{"v": "12345678901234567.8901"}', Decimal("12345678901234567.8901")),
        ("v BOOLEAN", b'{"v": true}', True),
        ("v DOUBLE $.a.b[1]", b'{"a": {"b": [1, 2.5]}}', 2.5),
        ("v DATE", b'{"v": "2027-01-02"}', date(2027, 1, 2)),
        ("v TIMESTAMP", b'{"v": "2027-01-02T05:30:00+05:30"}', datetime(2027, 1, 2, tzinfo=UTC)),
        ("v TIMESTAMP", b'{"v": "infinity"}', None),
        ("v", b'{"v": null}', None),
        ("v", b'{"v": 1', None),
        ("v", b"\xff", None),
        ("v", b"", None),
    ],
)
def test_a_field_is_its_json_value_or_null(field, payload, value):
    assert select([{"payload": payload}], columns="[]", fields=field) == [{"v": value}]


def test_a_field_may_have_the_name_of_a_column_that_is_left_out():
    message = {"payload": b'{"topic": "inner", "data": 1}', "seq": 5}
    rows = select([message], topics="a", columns="seq", fields="topic, data INT")
    assert rows == [{"seq": 5, "topic": "inner", "data": 1}]


def test_a_time_before_1970_is_cut_towards_the_past():
    [row] = select([{"event_ns": -1}], columns="event_time")
    assert row["event_time"].isoformat() == "1969-12-31T23:59:59.999999"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"topcis": "a"}, "no option `topcis`"),
        ({"topics": " "}, "`topics` is empty"),
        ({"topics": "re:("}, "not an RE2"),
        ({"topics": '["a",,]'}, "not a list"),
        ({"tags": "eu"}, "name:value"),
        ({"columns": "amount"}, "no column 'amount'"),
        ({"columns": ""}, "at least one"),
        ({"fields": "a MONEY"}, "not a field"),
        ({"fields": "a DECIMAL(99, 2)"}, "DECIMAL"),
        ({"fields": "a INT $..["}, "JSON path"),
        ({"fields": "a INT $.items[*].n"}, "wildcards"),
        ({"fields": "id"}, "Two columns are named 'id'"),
        ({"day": "2/1/2027"}, "`day`"),
        ({"partition_rows": "0"}, "partition_rows"),
        ({"url": "a, b, c", "token": "x, y"}, "one for each"),
        ({"combine": "SELECT nope FROM messages"}, "nope"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(BusError, match=cause):
        select([], **options)


def files_of(counts, floor=0):
    first = 1
    for number, count in enumerate(counts):
        last = first + count - 1
        yield FileInfo(number, "s", date.min, "sealed", "", count, 1, first, last, floor, "")
        first = last + 1


@given(st.lists(st.integers(1, 300), max_size=20), st.integers(0, 500), st.integers(1, 100))
def test_every_unexpired_row_is_in_one_partition_of_bounded_size(counts, floor, rows):
    partitions = [
        [seq for part in parts for seq in range(part.first, part.last + 1)]
        for parts in share_out(files_of(counts, floor), rows)
    ]
    assert all(0 < len(seqs) <= rows for seqs in partitions)
    seqs = sorted(seq for seqs in partitions for seq in seqs)
    assert seqs == list(range(max(floor, 1), sum(counts) + 1))


def test_tiny_files_share_partitions():
    partitions = share_out(files_of([3] * 2 * PARTITION_FILES), 1_000_000)
    assert list(map(len, partitions)) == [PARTITION_FILES] * 2
