import os
import random
from contextlib import closing
from datetime import datetime, timedelta

import gevent
import pytest

from bus_core.errors import CannotStartError, FileDamagedError
from bus_core.log import duckfile
from bus_core.log.commit import Publish
from bus_core.message import Draft
from bus_core.patterns import Patterns
from tests.harness import LocalBus
from tests.query.asking import ask, column, put_report, rows, seen

pytestmark = pytest.mark.xdist_group("query-messages")


def test_an_empty_bus_has_an_empty_table(bus):
    assert rows(bus, "SELECT count(*), max(receive_time) FROM messages") == [[0, None]]


def test_messages_has_the_files_columns_and_more(filled):
    answer = ask(filled, "FROM messages WHERE seq = 1")
    assert dict(zip(answer["columns"], answer["rows"][0], strict=True)) == {
        "seq": 1,
        "topic": "shop.orders",
        "topic_seq": 1,
        "key": "7",
        "id": None,
        "tags": {"region": "eu"},
        "event_ns": None,
        "transmit_ns": None,
        "receive_ns": "1798891200000000000",
        "size": 12,
        "content_type": "application/json",
        "payload": "eyJ0b3RhbCI6IDV9",
        "store": "shop",
        "event_time": None,
        "transmit_time": None,
        "receive_time": "2027-01-02T12:00:00.000000000Z",
        "data": {"total": 5},
    }


def test_data_is_null_where_the_payload_is_not_json(filled):
    expected = [{"total": 5}, None, None, None, None, 2]
    assert column(filled, "SELECT data FROM messages ORDER BY seq") == expected


@pytest.mark.parametrize(
    "query",
    [
        "SELECT TOPIC FROM messages WHERE seq = 6",
        "SELECT #2 FROM messages WHERE seq = 6",
        "SELECT COLUMNS('^topic$') FROM messages WHERE seq = 6",
        "SELECT to_json(m)->>'topic' FROM messages m WHERE seq = 6",
        "SELECT m.to_json()->>'topic' FROM messages m WHERE seq = 6",
        "SELECT value FROM messages UNPIVOT (value FOR name IN (topic)) WHERE seq = 6",
        "SELECT messages['topic'] FROM messages WHERE seq = 6",
        "SELECT b FROM messages AS m(a, b) WHERE a = 6",
        "SELECT t FROM (SELECT 'shop.orders' t, 1 size) NATURAL JOIN messages",
        "SELECT t FROM (SELECT 'shop.orders' t, 1 size) JOIN messages USING (size)",
        "SELECT topic.lower() FROM messages WHERE data = '2' AND store = 'shop'",
        "SELECT list_transform([1], lambda x: topic)[1] FROM messages WHERE seq = 6",
    ],
)
def test_a_row_in_the_journal_has_each_column_however_it_is_reached(filled, query):
    assert column(filled, query) == ["shop.orders"]


def test_each_message_shows_once_wherever_it_is_and_until_it_is_removed(open_bus):
    bus = open_bus(
        stores=[
            {"name": "few", "topics": ["few"], "max_messages": 7, "when_full": "drop_oldest"},
            {"name": "brief", "topics": ["brief"], "retention": "2h"},
        ]
    )
    chance, topics = random.Random(5), ["few", "brief", "kept.a", "kept.b"]
    steps = [
        lambda: None,
        bus.rotate,
        bus.core.log.archiver.drain,
        lambda: bus.tick(61),
        lambda: bus.clock.advance(5000),
        lambda: bus.call("POST", "/v1/erase", {"key": chance.choice("xyz")}),
    ]
    for step in steps * 3:
        bus.batch([{"topic": chance.choice(topics), "key": chance.choice("xyz"), "text": ""}] * 2)
        bus.batch([{"topic": topic, "key": chance.choice("xyz"), "text": ""} for topic in topics])
        step()
        found = rows(bus, "SELECT seq, topic, key FROM messages ORDER BY seq")
        assert found == [[m["seq"], m["topic"], m["key"]] for m in bus.read()]


def test_queries_beside_publishing_and_archiving_see_all_that_was_acknowledged(bus):
    acknowledged = [0]

    def publish():
        for turn in range(60):
            acknowledged[0] = bus.publish(f"t{turn % 2}")["seq"]
            if turn % 7 == 0:
                bus.core.log.archiver.drain()
            gevent.sleep(0.005)

    ask(bus, "SELECT 1")
    publisher = gevent.spawn(publish)
    while not publisher.ready():
        least, seqs = acknowledged[0], column(bus, "SELECT seq FROM messages ORDER BY seq")
        assert seqs == list(range(1, max(least, len(seqs)) + 1))
        gevent.sleep(0.02)
    publisher.get()


def test_rows_that_a_file_holds_beyond_its_record_are_not_counted_twice(bus, monkeypatch):
    def fails_late(*arguments, **options):
        append(*arguments, **options)
        raise OSError("the disk hiccuped")

    bus.publish("a")
    bus.tick(61)
    bus.publish("a")
    append = duckfile.append
    with monkeypatch.context() as patch:
        patch.setattr(duckfile, "append", fails_late)
        bus.rotate(status=503)
    assert column(bus, "SELECT seq FROM messages ORDER BY seq") == [1, 2]


def test_a_message_erased_from_the_journal_while_a_query_runs_is_not_shown(bus):
    bus.batch([{"topic": "a", "key": key, "text": ""} for key in ("stays", "goes")])
    ask(bus, "SELECT 1")
    query = "SELECT key FROM messages WHERE sleep_ms(CASE key WHEN 'goes' THEN 2000 END) IS NULL"
    running = gevent.spawn(column, bus, query)
    gevent.sleep(0.2)
    bus.call("POST", "/v1/erase", {"key": "goes"})
    assert running.ready() or running.get() == ["stays"]


def test_system_topics_have_a_table_of_their_own(bus):
    for turn in range(2):
        bus.publish("a")
        bus.core.log.publish(Publish(Draft("!system/metrics")))
        if not turn:
            bus.tick(61)
    assert column(bus, "SELECT topic FROM messages") == ["a"] * 2
    assert column(bus, "SELECT topic FROM system_messages") == ["!system/metrics"] * 2


@pytest.mark.parametrize(
    ("zone", "offset"), [({"utc_offset": "+12:45"}, 12.75), ({"timezone": "Pacific/Auckland"}, 13)]
)
def test_dates_are_those_of_the_bus(open_bus, zone, offset):
    bus = open_bus(**zone)
    bus.publish("a")
    assert rows(bus, "SELECT receive_time::DATE, receive_time FROM messages") == [
        ["2027-01-03", "2027-01-02T12:00:00.000000000Z"]
    ]
    [time] = bus.core.sql.run("SELECT [receive_time] FROM messages").table[0][0].as_py()
    assert time == datetime.fromisoformat("2027-01-02T12:00:00Z")
    assert time.utcoffset() == timedelta(hours=offset)


def test_a_report_is_a_table_of_all_its_days(filled):
    assert rows(filled, "SELECT day, total, added FROM reports.Sales ORDER BY total") == [
        ["2027-01-01", 1, None],
        ["2027-01-01", 2, None],
        ["2027-01-02", 4, "x"],
    ]
    assert rows(filled, "FROM reports.everything") == [["its own", "2027-01-02"]]
    assert "everything, sales" in ask(filled, "FROM reports.nothing", 400)["detail"]


def test_the_list_of_tables_follows_the_reports(bus):
    def tables():
        listed = bus.call("GET", "/v1/sql/tables")["tables"]
        return {table["name"]: table["columns"] for table in listed}

    assert {"name": "data", "type": "JSON"} in tables()["messages"]
    put_report(bus, "order", "2027-01-01", a=[1])
    assert tables()["reports.order"][0] == {"name": "a", "type": "BIGINT"}
    put_report(bus, "order", "2027-01-01", b=["x"])
    assert tables()["reports.order"][0] == {"name": "b", "type": "VARCHAR"}
    assert column(bus, "SHOW TABLES") == list(tables())


def _flip_bits(path):
    data = bytearray(path.read_bytes())
    data[12_400::4096] = bytes(byte ^ 1 for byte in data[12_400::4096])
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("harm", "sealed"),
    [
        (_flip_bits, False),
        (lambda path: path.unlink(), False),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), True),
    ],
    ids=["flipped", "deleted", "cut"],
)
def test_a_damaged_file_fails_the_queries_that_need_it(bus, harm, sealed):
    bus.batch([{"topic": "bad", "key": "k", "text": "x"}, {"topic": "good", "text": "y"}])
    bus.rotate() if sealed else bus.tick(61)
    path = bus.files(topic="bad")[0]["path"]
    harm(bus.root / path)
    for query in ("SELECT count(*) FROM messages", "FROM messages WHERE key = 'k' AND seq = 1"):
        problem = ask(bus, query, 500)
        assert (problem["code"], path in problem["detail"]) == ("file_damaged", True)
    assert column(bus, "SELECT seq FROM messages WHERE topic = 'good'") == [2]
    assert column(bus, "SELECT count(*) FROM messages WHERE store = 'good'") == [1]


@pytest.mark.parametrize("restart", [False, True])
def test_a_file_put_back_to_an_earlier_state_is_an_error_and_not_fewer_rows(bus, restart):
    bus.publish("a")
    bus.tick(61)
    path = bus.root / bus.files()[0]["path"]
    earlier = path.read_bytes()
    bus.publish("a")
    bus.rotate()
    path.write_bytes(earlier)
    if restart:
        bus.restart()
    assert ask(bus, "SELECT count(*) FROM messages", 500)["code"] == "file_damaged"


@pytest.mark.parametrize("visible", [None, Patterns.parse(["a.open"])])
def test_damage_that_the_file_system_does_not_show_is_found_as_it_is_read(bus, visible):
    bus.batch([{"topic": topic, "text": "x" * 200_000} for topic in ("a.open", "a.closed")])
    path = bus.root / bus.rotate()[0]["path"]
    before = path.stat()
    _flip_bits(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FileDamagedError):
        bus.core.sql.run("SELECT payload FROM messages", visible=visible)
    assert seen(bus, "SELECT count(*) FROM messages", "b") == [0]


def test_a_query_cannot_have_a_sound_file_marked_damaged(bus):
    bus.publish("a")
    bus.tick(61)
    [file] = bus.files()
    ask(bus, f"SELECT error('IO Error: Corrupt {file['path']}') FROM messages", 400)
    assert bus.files() == [file]


def test_a_report_with_a_changed_byte_is_an_error(bus):
    put_report(bus, "sales", "2027-01-01", a=["right"])
    assert column(bus, "SELECT a FROM reports.sales") == ["right"]
    path = bus.root / "reports/sales/2027-01-01.parquet"
    path.write_bytes(path.read_bytes().replace(b"right", b"wrong"))
    assert "'sales' for 2027-01-01 is damaged" in ask(bus, "FROM reports.sales", 500)["detail"]
    assert bus.call("GET", "/v1/sql/tables")["tables"][-1]["columns"] == []


def test_a_report_whose_days_do_not_combine_leaves_the_other_tables_listed(bus):
    put_report(bus, "mixed", "2027-01-01", a=[{"b": 1}])
    put_report(bus, "mixed", "2027-01-02", a=[[1]])
    tables = bus.call("GET", "/v1/sql/tables")["tables"]
    assert [table["name"] for table in tables] == ["messages", "system_messages", "reports.mixed"]
    ask(bus, "FROM reports.mixed", 400)


def test_a_reports_own_columns_do_not_change_its_days(bus):
    put_report(bus, "r", "2027-01-01", file_index=[1], filename=["a"])
    put_report(bus, "r", "2027-01-02", file_index=[0], filename=["b"])
    assert rows(bus, "FROM reports.r ORDER BY day") == [
        [1, "a", "2027-01-01"],
        [0, "b", "2027-01-02"],
    ]


@pytest.mark.parametrize("name", ["data[1]", "data*"])
def test_a_root_whose_name_is_a_pattern_gives_its_own_rows_alone(tmp_path, clock, name):
    def fill(bus):
        for _ in range(3):
            bus.publish("t", bus.root.name)
            bus.rotate()
        put_report(bus, "r", "2027-01-02", root=[bus.root.name])

    def check(bus):
        bus.restart()  # Nothing is left in memory.
        assert column(bus, "SELECT decode(payload) FROM messages") == [name] * 3
        assert column(bus, "SELECT root FROM reports.r") == [name]
        assert bus.texts() == [name] * 3

    with closing(LocalBus(tmp_path / name, clock)) as own:
        fill(own)
        check(own)
        with closing(LocalBus(tmp_path / "data1", clock)) as sibling:
            fill(sibling)
        check(own)


@pytest.mark.parametrize("sign", "?\\")
def test_a_root_that_duckdb_cannot_write_to_is_refused_before_any_publish(tmp_path, clock, sign):
    with pytest.raises(CannotStartError) as refusal:
        LocalBus(tmp_path / f"a{sign}b" / "data", clock)
    assert f"path with `{sign}`" in refusal.value.detail
    assert list(tmp_path.iterdir()) == []
