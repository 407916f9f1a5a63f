"""Stores, days and sealed files."""

import hashlib
import os
import sqlite3
import subprocess
import sys
import unicodedata
from contextlib import closing

import duckdb
import pytest

from bus_core.errors import CannotStartError, NewerFormatError
from bus_core.log import backlog
from bus_core.log.catalog import Catalog


def days(files):
    return [(file["day"], file["count"]) for file in files]


def test_a_sealed_file_opens_in_stock_duckdb_and_never_changes(bus):
    bus.publish(
        "orders.created", "héllo", key="7", id="i", tag="a:b", event_time="1960-01-01T00:00:00Z"
    )
    [file] = bus.rotate()
    bus.publish("orders.created", "later")
    bus.rotate()
    path = bus.root / file["path"]
    assert file["path"] == "stores/orders/2027-01-02.1.duckdb"
    assert hashlib.sha256(path.read_bytes()).hexdigest() == file["sha256"]
    assert bus.http.get(f"/v1/files/{file['id']}").data == path.read_bytes()
    with duckdb.connect(path, read_only=True) as connection:
        [row] = connection.execute("FROM messages").fetchall()
    times = (-315_619_200 * 10**9, None, bus.clock.ns)
    assert row == (1, "orders.created", 1, "7", "i", {"a": "b"}, *times, 6, None, "héllo".encode())


def test_topics_go_to_the_first_matching_store_or_an_automatic_one(open_bus):
    stores = [
        {"name": "orders", "topics": ["orders.eu.*", "re:refunds[./].+"]},
        {"name": "by-{root}", "topics": ["app*"]},
        {"name": "{topic}", "topics": ["own.*"]},
    ]
    expected = {
        "orders.eu.x": "orders",
        "refunds/1": "orders",
        "apple/pie": "by-apple",
        "own.{root}": "own.{root}",
        "clicks.web": "clicks",
        "orders.us": "default",
        ".hidden": "default",
    }
    bus = open_bus(stores=stores)
    bus.batch([{"topic": topic} for topic in expected])
    assert {topic: row["store"] for topic, row in bus.topics().items()} == expected


def test_the_65th_automatic_store_is_the_default_one(bus):
    bus.batch([{"topic": f"r{n}.x"} for n in range(66)])
    bus.crash()
    bus.batch([{"topic": "r3.y"}, {"topic": "new.x"}])
    stores = {topic: row["store"] for topic, row in bus.topics().items()}
    assert [stores[t] for t in ("r63.x", "r64.x", "r3.y", "new.x")] == [
        "r63",
        "default",
        "r3",
        "default",
    ]


def test_odd_topics_get_distinct_folders_inside_the_store_root(open_bus):
    topics = [
        "Foo",
        "foo",
        "a/b",
        "a//b",
        "..",
        "50%",
        "#1",
        "CON",
        "con",
        "\xe9",
        "e\u0301",
        "it's",
    ]
    bus = open_bus(stores=[{"name": "{topic}", "topics": ["*"]}])
    bus.batch([{"topic": topic, "text": topic} for topic in topics])
    folders = [(bus.root / file["path"]).resolve().parent for file in bus.rotate()]
    assert {folder.parent for folder in folders} == {bus.root.resolve() / "stores"}
    assert len({unicodedata.normalize("NFC", f.name).casefold() for f in folders}) == len(topics)
    assert "con" not in {folder.name.lower() for folder in folders}
    bus.restart()
    assert [bus.texts(topic=topic) for topic in topics] == [[topic] for topic in topics]


def test_changed_stores_do_not_reroute_what_was_acknowledged(bus):
    bus.publish("a.x", "1")
    bus.crash(stores=[{"name": "other", "topics": ["a.*"]}])
    bus.publish("a.x", "2")
    assert [(file["store"], file["first_seq"]) for file in bus.rotate()] == [("a", 1), ("other", 2)]
    bus.restart()
    assert bus.texts(topic="a.x", start="last:2") == ["1", "2"]


@pytest.mark.parametrize(
    ("setting", "midnight"),
    [
        ({"utc_offset": "+05:30"}, 6.5),
        ({"utc_offset": "-03:30"}, 15.5),
        ({"timezone": "Europe/Berlin"}, 11),
    ],
)
def test_a_day_ends_at_local_midnight(open_bus, clock, setting, midnight):
    bus = open_bus(**setting)
    clock.advance(midnight * 3600 - 1)
    bus.publish("t")
    assert bus.rotate(409, day="2027-01-02")["code"] == "day_not_over"
    clock.advance(1)
    bus.batch([{"topic": "t"}] * 2)
    assert days(bus.rotate(day="2027-01-02")) == [("2027-01-02", 1)]
    assert bus.rotate(day="2027-01-02") == []
    assert days(bus.rotate()) == [("2027-01-03", 2)]


def test_one_rotation_seals_all_the_days_of_a_downtime(bus):
    for _ in range(4):
        bus.publish("t")
        bus.tick(86_400)
    bus.publish("t")
    assert [file["day"][-2:] for file in bus.rotate(day="finished")] == ["02", "03", "04", "05"]
    assert bus.files()[-1]["state"] == "active"


def test_a_changed_offset_applies_from_the_next_boundary(bus, clock):
    bus.publish("t")
    bus.restart(utc_offset="-05:00")
    assert bus.status()["next_rotation"].startswith("2027-01-03T00:00:00")
    clock.advance(12 * 3600)
    status = bus.status()
    assert (status["day"], status["next_rotation"][:13]) == ("2027-01-03", "2027-01-04T05")


def test_a_file_is_sealed_at_its_size_limit(open_bus):
    bus = open_bus(max_file_size="512KiB")
    for _ in range(8):
        bus.batch([{"topic": "t", "text": os.urandom(1000).hex()} for _ in range(150)])
        bus.tick()
    sealed = bus.files(state="sealed")
    assert len(sealed) >= 2
    assert all(512 << 10 <= file["bytes"] < 1200 << 10 for file in sealed)
    assert len(bus.read()) == 1200


def test_a_quiet_store_reaches_its_file_within_a_minute_and_leaves_the_journal(bus):
    bus.publish("t")
    bus.tick(backlog.MAX_WAIT - 1)
    assert (bus.files(), bus.status()["unarchived"]) == ([], 1)
    bus.tick(1)
    assert (days(bus.files()), bus.status()["unarchived"]) == ([("2027-01-02", 1)], 0)
    assert bus.core.state.read("SELECT count(*) FROM journal").fetchall() == [(0,)]


def test_a_trickle_does_not_take_a_block_of_the_disk_per_flush(bus):
    for _ in range(40):
        bus.publish("t", "x" * 100)
        bus.tick(60)
    [file] = bus.files()
    assert file["count"] == 40
    assert file["bytes"] < 1 << 20


@pytest.mark.parametrize("recovery", ["crash", "tick"])
def test_a_file_that_is_ahead_of_its_record_gets_nothing_twice(bus, monkeypatch, recovery):
    bus.publish("t", "1")
    bus.tick(60)
    bus.publish("t", "2")
    with monkeypatch.context() as patch:
        patch.setattr(Catalog, "record", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            bus.tick(60)
    bus.publish("t", "3")
    getattr(bus, recovery)()
    [file] = bus.rotate()
    with duckdb.connect(bus.root / file["path"], read_only=True) as connection:
        assert connection.execute("SELECT list(seq) FROM messages").fetchall() == [([1, 2, 3],)]
    assert file["count"] == 3


def test_a_file_that_another_program_has_open_is_left_for_the_next(bus):
    bus.publish("t", "1")
    bus.tick(60)
    hold = "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=True); print(); input()"
    command = [sys.executable, "-uc", hold, bus.root / bus.files()[0]["path"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        bus.publish("t", "2")
        assert [file["count"] for file in bus.rotate()] == [1, 1]
        holder.communicate(b"\n")


def test_a_newer_state_is_refused(bus):
    bus.close()
    with closing(sqlite3.connect(bus.root / "state.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(NewerFormatError, match="format version 99"):
        bus.restart()


def relabel(path):
    with duckdb.connect(path) as connection:
        connection.execute("""COMMENT ON TABLE messages IS '{"format": 99}'""")


def test_a_newer_active_file_stops_the_start(bus):
    bus.publish("t")
    bus.close()
    relabel(next(bus.root.rglob("*.duckdb")))
    with pytest.raises(NewerFormatError, match="format version 99"):
        bus.restart()


def test_a_newer_sealed_file_is_not_read(bus):
    bus.publish("t")
    relabel(bus.root / bus.rotate()[0]["path"])
    bus.restart()
    assert bus.page(status=500)["code"] == "newer_format"


def test_a_store_root_takes_one_bus_at_a_time(bus, clock):
    with pytest.raises(CannotStartError, match="Another server"):
        type(bus)(bus.root, clock)
