"""The pipeline, run in this process on the shared Spark session."""

import sys
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from bus_core.spark_jobs import session
from bus_core.spark_jobs.causes import cause_of
from bus_core.spark_jobs.pipeline import Pipeline, Request
from bus_core.spark_jobs.rollups import find_rollups
from py4j.protocol import Py4JJavaError

from bus_core.errors import InvalidRequestError
from bus_core.settings import Settings
from tests.spark.history import DAYS, assert_as_duckdb_makes_it, write_history

pytestmark = pytest.mark.xdist_group("spark")
COUNT = "-- topics: a\nSELECT count(*) AS n FROM messages;\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "rollups").mkdir()
    return tmp_path / "rollups"


@pytest.fixture
def roll(spark, folder, monkeypatch):
    """Runs the pipeline, and returns what it printed."""

    @contextmanager
    def shared(_, conf):
        spark.conf.set("spark.sql.session.timeZone", conf["spark.sql.session.timeZone"])
        yield spark

    monkeypatch.setattr(session, "spark_session", shared)

    def run(server, *reports, functions=(), failures=0, **request):
        lines = []
        settings = Settings(rollup_folder=str(folder), rollup_functions=functions)
        with server.client() as bus:
            pipeline = Pipeline(bus, settings, lines.append, lines.append)
            assert pipeline.run(Request(reports, rotate=True, **request)) == failures, lines
        return "\n".join(lines)

    return run


def report(server, name):
    with server.client() as bus:
        [info] = [info for info in bus.reports() if info.name == name]
        return info.state, bus.report(name, info.day).to_pylist()


@pytest.mark.parametrize(("zone", "minutes"), [("-03:37", -217), ("Europe/Berlin", 60)])
def test_hours_follow_the_zone(roll, start_server, tmp_path, zone, minutes):
    write_history(tmp_path / "bus", zone)
    server = start_server(
        "--timezone" if "/" in zone else "--utc-offset", zone, root=tmp_path / "bus"
    )
    roll(server, first_day=DAYS[1])
    for name in ("traffic", "events"):
        assert_as_duckdb_makes_it(server, name, DAYS[1], minutes)
    assert {info.state for info in server.client().reports() if info.day == DAYS[0]} == {"pending"}


def test_a_late_event_lands_in_its_own_hour(roll, server):
    with server.client() as bus:
        bus.publish("a", "late", event_time="2020-05-05T10:59:59.999999999Z")
        bus.publish("a", "old", event_time="1969-12-31T23:59:59.999999999Z")
    roll(server, "events")
    assert [(row["hour"], row["messages"]) for row in report(server, "events")[1]] == [
        (datetime(1969, 12, 31, 23, tzinfo=UTC), 1),
        (datetime(2020, 5, 5, 10, tzinfo=UTC), 1),
    ]


def test_a_report_follows_its_code_and_survives_retention_unless_forced(roll, server, folder):
    bus = server.client()
    bus.publish("a", "first")
    cut = bus.publish("a", "second").receive_time
    (folder / "count.sql").write_text(COUNT)
    roll(server, "count")
    assert roll(server, "count") == "Nothing is pending."
    (folder / "count.sql").write_text(COUNT.replace("AS n", "AS m"))
    roll(server, "count")
    assert report(server, "count") == ("done", [{"m": 2}])

    bus.prune("a", str(cut))
    assert "--force" in roll(server, "count", first_day=DAYS[0])
    assert report(server, "count") == ("done", [{"m": 2}])
    assert roll(server, "count", force=True).endswith("partial")
    assert report(server, "count") == ("partial", [{"m": 1}])

    bus.prune("a", str(bus.status().time))
    assert "all its messages have expired" in roll(server, "count", force=True)
    assert report(server, "count") == ("partial", [{"m": 1}])
    roll(server, "count", force=True, first_day=DAYS[0], last_day=bus.status().day)
    assert report(server, "count") == ("partial", [{"m": 0}])


def test_a_java_error_names_its_root_cause_once(spark):
    java = spark._jvm.java
    root = java.io.IOException("no room")
    for outer in ("it failed", "it failed: java.io.IOException: no room"):
        middle = java.lang.IllegalStateException("on the way", root)
        failed = java.util.concurrent.CompletableFuture()
        failed.completeExceptionally(java.lang.RuntimeException(outer, middle))
        with pytest.raises(Py4JJavaError) as raised:
            failed.get()
        cause = cause_of(raised.value)
        assert "it failed" in cause
        assert cause.count("IOException: no room") == 1
        assert "\n" not in cause


def test_a_broken_rollup_fails_alone_and_names_its_file_and_cause(roll, server, folder):
    causes = {
        "syntax.sql": ("-- topics: *\nSELEC 1", "SELEC"),
        "cast.sql": ("-- topics: *\nSELECT CAST(topic AS INT) FROM messages", "CAST_INVALID"),
        "twice.sql": ("-- topics: *\nSELECT seq, seq FROM messages", "two columns named 'seq'"),
        "silent.sql": ("SELECT 1", "-- topics: *"),
        "field.sql": ("-- topics: *\n-- fields: a MONEY\nSELECT a FROM messages", "a MONEY"),
        "dead.sql": ("-- topics: !dead/*\nSELECT 1", "system_messages"),
        "traffic.sql": (COUNT, "same name"),
        "1st.sql": (COUNT, "name is a letter"),
    }
    for name, (text, _) in causes.items():
        (folder / name).write_text(text)
    (folder / "zz.sql").write_text(COUNT)
    (folder / "faulty.py").write_text(
        "from bus_core.spark_jobs import rollup\n"
        "@rollup(topics='a')\ndef divides(messages): return 1 / 0\n"
        "@rollup(topics='a')\ndef forgets(messages): pass\n"
        "def undeclared(messages): return messages\n"
    )
    functions = {
        "faulty:divides": "ZeroDivisionError",
        "faulty:forgets": "returned NoneType",
        "faulty:undeclared": "does not say what it reads",
        "absent:thing": "No module named 'absent'",
    }
    server.client().publish("a", "x")
    lines = roll(server, functions=tuple(functions), failures=len(causes) + len(functions))
    for origin, cause in ({n: cause for n, (_, cause) in causes.items()} | functions).items():
        [line] = [line for line in lines.splitlines() if f"{origin}: " in line]
        assert cause in line
        assert len(line) < 700
    assert report(server, "zz") == ("done", [{"n": 1}])
    assert report(server, "traffic")[0] == "done"
    with pytest.raises(InvalidRequestError, match=r"no rollup 'z'.*zz"):
        roll(server, "z")


def found(folder, name, content):
    (folder / name).write_bytes(content)
    return find_rollups(Settings(rollup_folder=str(folder)), "+00:00")[-1]


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("SELECT count( * ) FROM messages", '["seq"]'),
        ("-- the payload\nSELECT Topic, sum(`size` * 2) FROM messages", '["topic", "size"]'),
        ("SELECT * FROM messages", None),
        ("SELECT m.* /* all */ FROM messages m", None),
        ("SELECT * -- all\nFROM messages", None),
        ("SELECT count(DISTINCT *) FROM messages", None),
        ("TABLE messages", None),
    ],
)
def test_a_sql_rollup_reads_the_columns_that_it_may_use(folder, sql, columns):
    read = found(folder, "a.sql", f"-- topics: *\n{sql}".encode()).options["columns"]
    assert read == columns if columns else "payload" in read and "day" in read


def test_a_functions_code_changes_with_what_it_declares(folder, monkeypatch):
    (folder / "by_variable.py").write_text(
        "import os\nfrom bus_core.spark_jobs import rollup\n"
        "@rollup(topics='a', tags=os.environ['WANTED'])\ndef same(messages): return messages\n"
    )
    settings = Settings(rollup_folder=str(folder), rollup_functions=("by_variable:same",))
    codes = set()
    for tag in ("region:eu", "region:us"):
        monkeypatch.setenv("WANTED", tag)
        monkeypatch.delitem(sys.modules, "by_variable", raising=False)
        codes.add(find_rollups(settings, "+00:00")[-1].code)
    assert len(codes) == 2


def test_a_file_as_a_windows_editor_saves_it_is_the_same_rollup(folder):
    text = "--Topic : a.*, b\r\n-- TOPICS: c\r\nSELECT 1"
    rollup = found(folder, "Daily Sales-EU.SQL", text.encode("utf-8-sig"))
    assert (rollup.name, rollup.info().topics) == ("daily_sales_eu", ("a.*", "b", "c"))
