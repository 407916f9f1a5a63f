import gzip
import io
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.xdist_group("transfer-formats")
ROWS = [{"id": "007", "name": "Zoë, Z", "n": "1.50"}, {"id": "8", "name": 'a "b"', "n": ""}]
CSV = 'id,name,n\n007,"Zoë, Z",1.50\n8,"a ""b""",\n'
NDJSON = "".join(json.dumps(row) + "\n" for row in ROWS)


def parquet(table):
    pq.write_table(table, sink := io.BytesIO())
    return sink.getvalue()


def imported(shell, name, content, *options):
    shell.call("import", shell.file(name, content), "--topic", shell.topic, *options)
    return shell.messages()


SAME_ROWS = {
    "plain.csv": CSV,
    "CAPITALS.CSV.GZ": gzip.compress(CSV.encode()),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": 'id;name;n\n007;Zoë, Z;1.50\n8;"a ""b""";\n',
    "tabs.csv": 'id\tname\tn\n007\tZoë, Z\t1.50\n8\t"a ""b"""\t\n',
    "spaced.csv": 'id, name, n\n007, "Zoë, Z", 1.50\n8, "a ""b""", \n',
    "sep.csv": "sep=,\n" + CSV,
    "title.csv": "Orders\n" + CSV,
    "details.csv": "Orders,,\nMade by,Ann,\n,,\n" + CSV,
    "empty-rows.csv": CSV.replace("\n", ",\n\n  \n,,,\n"),
    "plain.ndjson": NDJSON,
    "windows.jsonl": "\ufeff" + NDJSON.replace("\n", "\r\n\r\n").rstrip(),
    "lines.json": NDJSON,
    "no-suffix": gzip.compress(NDJSON.encode()),
    "json.log": NDJSON,
    "array.json": json.dumps(ROWS),
    "array.ndjson": json.dumps(ROWS, indent=2),
    "from-jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "rows.parquet": parquet(pa.Table.from_pylist(ROWS)),
    "parquet.gz": gzip.compress(parquet(pa.Table.from_pylist(ROWS))),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_the_same_rows_come_from_every_way_of_saving_them(shell, name):
    assert [message.data for message in imported(shell, name, SAME_ROWS[name])] == ROWS


REFUSED = {
    "short.csv": ('a,b\n1,"x\ny"\n2\n3,4\n', "Line 4: the header has 2 cells, and it has 1"),
    "long.csv": ("a,b\n1,2\n3,4\n5,6,7\n", "Line 4: the header has 2 cells, and it has 3"),
    "quote.csv": ('a,b\n1,2\n3,"x\n4,5\n', "Line 3: its quotes do not pair up"),
    "twice.csv": ("a,a\n1,2\n", "2 columns are named 'a'"),
    "headless.csv": ("1,Ann\n2,Bo\n", "--columns"),
    "groups.csv": ("Who,,What,\na,b,c,d\n1,2,3,4\n", "--header-line"),
    "one-column.csv": ("name\nLee, Ann\nLee, Bo\n", "--header-line"),
    "units.csv": ("id,weight\n,kg\n1,20\n2,30\n", "Line 2: it looks like a row of units"),
    "totals.csv": ("a,b,n\nx,y,1\nTotal,,1\n", "Line 3: it looks like a row of totals"),
    "cp1252.csv": (CSV.encode("cp1252"), "Line 2: it is not UTF-8"),
    "utf-16.csv": (CSV.encode("utf-16"), "--encoding"),
    "table.txt": ("a,b\n1,2\n", "--format csv or --format lines"),
    "book.xlsx": (b"PK\x03\x04...", "Save it as CSV"),
    "cut.ndjson": ('{"a":1}\n\n{"a":\n{"a":2}\n', "Line 3: it is not JSON"),
    "nan.ndjson": ('{"a":1}\n{"a":NaN}\n', "Line 2: it is not JSON: invalid character at 'NaN}'"),
    "latin.ndjson": (b'{"a":1}\n{"a":"\xe9"}\n', "Line 2: it is not UTF-8"),
    "deep.ndjson": ("{}\n" + "[" * 100_000, "Line 2: it is nested too deeply"),
    "deep.json": ("[" * 100_000, "Line 1: it is nested too deeply"),
    "comma.json": ('[\n{"a":1}\n{"a":2}]', "Line 3: it is not JSON: expecting `,` or `]`"),
    "open.json": ('[\n{"a":1},\n', "Line 3: the file ends before"),
    "cut.ndjson.gz": (gzip.compress(NDJSON.encode())[:-9], "cut short"),
    "not.parquet": ("hello", "cannot be read as Parquet"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_or_unclear_file_is_refused_with_its_line_and_cause(shell, name):
    content, said = REFUSED[name]
    result = shell.call("import", shell.file(name, content), "--topic", shell.topic, status=1)
    assert said in result.stderr
    assert shell.messages() == []


@pytest.mark.parametrize(
    ("content", "options", "first"),
    [
        (CSV.encode("utf-16"), ["--encoding", "utf-16"], ROWS[0]),
        (CSV.encode("cp1252"), ["--encoding", "cp1252"], ROWS[0]),
        ("1,Ann\n", ["--columns", "id,name"], {"id": "1", "name": "Ann"}),
        ("x,y\nland,2026\nDE,1\n", ["--header-line", 2], {"land": "DE", "2026": "1"}),
        ("a:b\n1,2:3\n", ["--delimiter", ":"], {"a": "1,2", "b": "3"}),
        (",a\n0, x \n", [], {"column_1": "0", "a": " x "}),
    ],
)
def test_options_settle_what_a_table_leaves_open(shell, content, options, first):
    assert imported(shell, "a.csv", content, *options)[0].data == first


def test_json_keeps_its_digits_and_lines_keep_their_text(shell):
    imported(shell, "a.json", '[{"n": 1.10},\n {\n  "n": 123456789012345678901234567890\n }]')
    imported(shell, "a.log", '{"a": 1}\n[INFO] a, b\n\n  at x\r\n')
    assert shell.payloads() == [
        *(b'{"n": 1.10}', b'{"n":123456789012345678901234567890}'),
        *(b'{"a": 1}', b"[INFO] a, b", b"  at x"),
    ]


def test_parquet_values_keep_their_precision(shell):
    at = pa.timestamp("ns", "Europe/Berlin")
    columns = {
        "at": pa.array([10**18 + 1, None], at),
        "price": [Decimal("1.10"), None],
        "small": pa.array([0.1, None], pa.float32()),
        "deep": pa.array([[{"at": 10**18}], None], pa.list_(pa.struct({"at": at}))),
        "map": pa.array([{"a": b"\xff"}, None], pa.map_(pa.string(), pa.binary())),
    }
    full, empty = imported(shell, "a.parquet", parquet(pa.table(columns)), "--time-field", "at")
    assert full.text == (
        '{"at":"2001-09-09T01:46:40.000000001Z","price":1.10,"small":0.1,'
        '"deep":[{"at":"2001-09-09T01:46:40.000000000Z"}],"map":{"a":"/w=="}}'
    )
    assert (full.event_ns, empty.data) == (10**18 + 1, dict.fromkeys(columns))


def test_fields_give_the_topic_key_id_tags_and_time(shell):
    first = {"Kind": f"{shell.topic}.a", "user": {"id": 2**70}, "a.b": True, "at": 1_800_000_000}
    content = f'{json.dumps(first)}\n{{"n": 1.50, "user": null}}\n{{"n": 1.50}}\n'
    options = "--topic-field kind --key-field user.id --id-field n --time-field at --tag x:y"
    tags = ["--tag-field", "a.b", "--tag-field", "rare?"]
    assert [
        (m.topic, m.key, m.id, m.tags, m.event_ns)
        for m in imported(shell, "a.ndjson", content, *options.split(), *tags)
    ] == [
        (f"{shell.topic}.a", str(2**70), None, {"x": "y", "a.b": "true"}, 18 * 10**17),
        (shell.topic, None, "1.50", {"x": "y"}, None),
    ]


def test_a_mistyped_field_is_refused_with_the_fields_that_there_are(shell):
    command = ["import", shell.file("a.csv", CSV), "--topic", shell.topic, "--key-field", "nmae"]
    assert "They have: name" in shell.call(*command, status=1).stderr


def test_skip_bad_names_each_bad_record_and_imports_the_rest(shell):
    good = json.dumps({"t": shell.topic})
    path = shell.file("a.ndjson", "\n".join([good, "{", '{"t": "a*"}', "{}", "[]", good]))
    result = shell.call("import", path, "--topic-field", "t", "--skip-bad")
    assert [line[:7] for line in result.stderr.splitlines()] == [f"Line {n}:" for n in range(2, 6)]
    assert len(shell.messages()) == 2


def test_a_terminal_is_shown_progress(shell):
    shell.env["TERM"] = "xterm"
    assert "%" in shell.on_terminal("import", shell.file("a.csv", CSV), "--topic", shell.topic)
