import csv
import io
import json
import tracemalloc
from datetime import UTC
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus_core.times import parse_time
from bus_core.transfer.event_times import read_time
from bus_core.transfer.json_values import json_records
from bus_core.transfer.lines import line_records, whole_lines
from bus_core.transfer.options import Layout, TimeStyle
from bus_core.transfer.parquet import parquet_records
from bus_core.transfer.tables import csv_records, looks_like_table

BERLIN = ZoneInfo("Europe/Berlin")
SIZES = st.integers(1, 40)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def parsed(runs):
    return [json.loads(value) for records in runs for value in records.values]


@given(st.lists(VALUES, max_size=5), st.sampled_from([None, 2]), st.booleans(), SIZES)
def test_an_array_gives_its_elements_wherever_it_is_cut(values, indent, escaped, size):
    text = json.dumps(values, indent=indent, ensure_ascii=escaped)
    assert parsed(json_records(cut(text.encode(), size))) == values


@given(st.lists(st.text("a \t", max_size=4)), st.sampled_from(["\n", "\r\n"]), SIZES)
def test_lines_keep_their_numbers_wherever_they_are_cut(lines, end, size):
    runs = line_records(cut(end.join(lines).encode(), size))
    found = [pair for run in runs for pair in zip(run.places, run.values, strict=True)]
    assert found == [(n, line.encode()) for n, line in enumerate(lines, 1) if line.strip()]


@given(st.lists(st.text('07é,;|\t"\r\n ', max_size=6), max_size=6), st.sampled_from(",;\t|"), SIZES)
def test_cells_keep_their_text_with_any_separator(cells, delimiter, size):
    rows = [{"id": f"r{n}", "a": cell, "b": cell[::-1]} for n, cell in enumerate(cells)]
    writer = csv.DictWriter(text := io.StringIO(), ["id", "a", "b"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    blocks = whole_lines(cut(text.getvalue().encode(), size))
    assert parsed(csv_records(blocks, Layout(), pytest.fail)) == rows


@given(
    st.text("x,;|\t ", min_size=1, max_size=6),
    st.sampled_from([1, 7, 20, 300]),
    st.sampled_from(",;\t|"),
    st.permutations(["id", "code", "more"]),
)
def test_the_lines_of_a_quoted_cell_do_not_decide_the_separator(line, height, delimiter, names):
    rows = [{"id": f"r{n}", "code": f"a{line}\n" * height, "more": "m"} for n in range(3)]
    writer = csv.DictWriter(text := io.StringIO(), names, delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    assert parsed(csv_records([text.getvalue().encode()], Layout(), pytest.fail)) == rows
    assert looks_like_table(text.getvalue().encode())


def test_wide_parquet_rows_are_read_a_few_at_a_time():
    texts = [f"{n:04}" * 50_000 for n in range(300)]
    pq.write_table(pa.table({"text": texts}), file := io.BytesIO(), row_group_size=8)
    tracemalloc.start()
    try:
        count = sum(map(len, parquet_records(file)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 300
    assert peak < 25 << 20


@pytest.mark.parametrize(
    ("text", "style", "meant"),
    [
        ("2027-01-02 03:04:05.123456789+0530", {}, "2027-01-02T03:04:05.123456789+05:30"),
        ("2027-01-02 03:04:05,5 UTC", {}, "2027-01-02T03:04:05.5Z"),
        ("Sat, 02 Jan 2027 03:04:05 GMT", {}, "2027-01-02T03:04:05Z"),
        ("02/Jan/2027:03:04:05 -0700", {}, "2027-01-02T03:04:05-07:00"),
        ("January 2, 2027 12:30 AM", {"timezone": UTC}, "2027-01-02T00:30:00Z"),
        ("2027/07/02", {"timezone": BERLIN}, "2027-07-02T00:00:00+02:00"),
        ("13/01/2027", {"timezone": UTC}, "2027-01-13T00:00:00Z"),
        ("1/2/27 1:05 pm", {"timezone": UTC, "date_order": "mdy"}, "2027-01-02T13:05:00Z"),
        ("01.02.2027", {"timezone": UTC, "date_order": "dmy"}, "2027-02-01T00:00:00Z"),
        ("1798761600.000000001", {}, "2027-01-01T00:00:00.000000001Z"),
        ("1798761600001", {}, "2027-01-01T00:00:00.001Z"),
        ("86400", {"time_format": "s"}, "1970-01-02T00:00:00Z"),
        ("46389.5", {"time_format": "excel", "timezone": UTC}, "2027-01-02T12:00:00Z"),
        ("20270102", {"time_format": "%Y%m%d", "timezone": UTC}, "2027-01-02T00:00:00Z"),
    ],
)
def test_a_time_is_read_as_it_was_meant(text, style, meant):
    assert read_time(text, TimeStyle(**style)) == parse_time(meant)


@pytest.mark.parametrize(
    ("text", "style", "said"),
    [
        ("01/02/2027", {"timezone": UTC}, "dmy for 2027-02-01 or --date-order mdy for 2027-01-02"),
        ("01/13/2027", {"timezone": UTC, "date_order": "dmy"}, "not a date in the order dmy"),
        ("2027-01-02 03:04", {}, "--timezone"),
        ("2027-10-31 02:30", {"timezone": BERLIN}, "twice or never"),
        ("2027-01-02 03:04 IST", {"timezone": UTC}, "--time-format"),
        ("20270102", {}, "--time-format"),
        ("1.79876E+12", {}, "rounded"),
        ("Jan 2", {"time_format": "%b %d", "timezone": UTC}, "no year"),
        ("9999-01-01", {"timezone": UTC}, "outside the years"),
    ],
)
def test_a_time_that_could_be_misread_is_refused(text, style, said):
    with pytest.raises(ValueError, match=said):
        read_time(text, TimeStyle(**style))
