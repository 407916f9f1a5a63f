import socket

import pytest

from bus_core.errors import InvalidSqlError
from bus_core.patterns import Patterns
from tests.query.asking import ask, column, put_report, rows, seen

pytestmark = pytest.mark.xdist_group("query-sandbox")


@pytest.mark.parametrize(
    "query",
    [
        "FROM read_text('{other}')",
        "FROM '{other}'",
        "DESCRIBE '{other}'",
        "SELECT (SELECT count(*) FROM glob('{other}'))",
        "FROM messages, read_blob('{file}')",
        "FROM messages, read_duckdb('{file}')",
        "FROM messages, '{file}'",
        'FROM messages, (WITH "{file}" AS (SELECT 1) SELECT 1), "{file}"',
        'WITH "{file}" AS (FROM "{file}") FROM messages, "{file}"',
        "COPY (FROM messages) TO '{file}'",
        "COPY (SELECT 1) TO '{other}'",
        "WITH a AS (COPY (FROM messages) TO '{file}') FROM a",
        "WITH a AS (DELETE FROM messages RETURNING *) FROM a",
        "SELECT 1; COPY (FROM messages) TO '{file}'",
        "SELECT 1\0; COPY (FROM messages) TO '{file}'",
        "SELECT 1) UNION ALL (SELECT 2",
        "ATTACH '{file}' AS raw",
        "CREATE TABLE t AS SELECT 1",
        "DROP VIEW messages",
        "SET memory_limit = '1TB'",
        "PRAGMA database_list",
        "LOAD '{other}'",
        "INSTALL '{other}'",
        "EXPLAIN FROM messages",
        "SHOW allowed_paths",
        "SELECT current_setting('allowed_paths')",
        "SELECT topic.STATS() FROM messages",
        "SELECT json_serialize_plan('FROM messages')",
        "FROM query('FROM duckdb_settings()')",
        "FROM query_table('duckdb_views')",
        "FROM messages, duckdb_databases()",
        "FROM messages, sqlite_master",
        "FROM messages, information_schema.views",
        "FROM messages, messages_journal",
        "WITH RECURSIVE pg_views AS (FROM pg_views UNION FROM pg_views) FROM pg_views",
        "SELECT 1; SELECT 2",
        " -- nothing",
        "SELECT " + "(SELECT " * 2000 + "1" + ")" * 2000,
    ],
    ids=lambda query: ascii(query[:60]),
)
def test_a_query_reaches_nothing_but_its_tables(filled, tmp_path, query):
    other, file = tmp_path / "other.csv", filled.files()[0]["path"]
    other.write_text("private\n")
    before = (filled.root / file).read_bytes()
    assert ask(filled, query.format(other=other, file=file), 400)["code"] == "invalid_sql"
    assert (other.read_text(), (filled.root / file).read_bytes()) == ("private\n", before)


def test_a_query_opens_no_connection(filled):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.csv"
        for query in (f"FROM '{url}'", f"FROM read_csv('{url}')", f"INSTALL '{url}'"):
            ask(filled, query, 400)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("-- é;\nselect 'a;é' ; -- done;\n", [["a;é"]]),
        ("SELECT 1 -- no line end", [[1]]),
        ("VALUES (1), (2)", [[1], [2]]),
        ("WITH a AS (SELECT 1 x), B AS (FROM A) FROM b, range(1)", [[1, 0]]),
        (
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 2) FROM n",
            [[1], [2]],
        ),
        ("WITH messages AS (FROM messages WHERE seq = 2) SELECT seq FROM messages", [[2]]),
        ("SELECT j.key FROM messages m, json_each(m.data) j WHERE seq = 1", [["total"]]),
        ("PIVOT (SELECT store FROM messages) ON store IN ('shop') USING count(*)", [[4]]),
        ("SELECT max FROM (SUMMARIZE SELECT seq FROM messages)", [["6"]]),
        ("SELECT column_name FROM (DESCRIBE reports.sales)", [["total"], ["added"], ["day"]]),
    ],
)
def test_queries_run_as_people_write_them(filled, query, expected):
    assert rows(filled, query) == expected


def test_a_limited_caller_sees_its_topics_alone(filled):
    query = "SELECT seq FROM messages ORDER BY seq"
    assert seen(filled, query, "shop.orders") == [1, 6]
    assert seen(filled, query, "re:shop.c.*", "clicks") == [2, 4, 5]
    assert seen(filled, query) == []
    assert seen(filled, "SELECT count(*) FROM messages a, messages b", "shop.orders") == [4]


@pytest.mark.parametrize(
    "condition",
    [
        "CASE WHEN payload::VARCHAR LIKE 'secret%' THEN error(payload::VARCHAR) ELSE true END",
        "coalesce(key::INTEGER, 0) >= 0",
    ],
)
def test_a_limited_callers_conditions_never_meet_other_rows(filled, condition):
    query = f"SELECT seq FROM messages WHERE {condition} ORDER BY seq"
    assert "secret" in ask(filled, query, 400)["detail"]
    assert seen(filled, query, "shop.orders") == [1, 6]


def test_a_limited_caller_sees_only_reports_of_its_topics(filled):
    tables = ["messages", "system_messages", "reports.sales"]
    assert seen(filled, "SHOW TABLES", "shop.*") == tables
    assert [t.name for t in filled.core.sql.schema(Patterns.parse(["shop.*"]))] == tables
    assert seen(filled, "SELECT sum(total) FROM reports.sales", "shop.*") == [7]
    assert seen(filled, "FROM reports.everything", "*") == ["its own"]
    with pytest.raises(InvalidSqlError, match="There are: none"):
        seen(filled, "FROM reports.sales", "clicks")


def test_a_report_made_before_its_rollup_was_narrowed_stays_hidden(bus):
    bus.batch([{"topic": topic, "text": ""} for topic in ("open", "closed")])
    for code, topics, day in (("1", ["*"], "2027-01-01"), ("2", ["open"], "2027-01-02")):
        bus.call("PUT", "/v1/rollups", {"rollups": [{"name": "r", "code": code, "topics": topics}]})
        put_report(bus, "r", day, code=[code])
    assert column(bus, "SELECT code FROM reports.r ORDER BY day") == ["1", "2"]
    assert seen(bus, "SELECT code FROM reports.r", "open") == ["2"]
