"""A damaged state stops the start, and can be made anew from the files."""

import sqlite3
from contextlib import closing

import pytest

from bus_core import disk
from bus_core.errors import CannotStartError, ConflictError, FileDamagedError
from bus_core.log import state
from bus_core.patterns import Patterns
from bus_core.recovery.rebuild import MARGIN, rebuild
from bus_core.recovery.verify import verify
from bus_core.statements import migrations
from tests.recovery import harm
from tests.recovery.harm import ALL, DAY, HARMS, SEALED, furnish, kill, notices, send


def assert_refused(bus, cause="is damaged"):
    def kept():
        found = harm.checksums(bus.root)
        return {name: found[name] for name in found if not name.endswith(("-shm", "lock"))}

    before = kept()
    assert {found.path for found in verify(bus.root).damaged} == {"state.sqlite"}
    with pytest.raises(CannotStartError, match=cause):
        bus.restart()
    assert kept().items() >= before.items()


@pytest.mark.parametrize("damage", HARMS)
def test_a_damaged_state_is_refused_and_a_rebuild_goes_on_numbering(bus, damage):
    furnish(bus)
    before, cursor, topics = bus.status(), bus.page()["cursor"], bus.topics()
    bus.close()
    damage(bus.root / "state.sqlite")
    assert_refused(bus)

    done = rebuild(bus.root)
    assert (done.files, done.messages, done.kept_tables) == (4, 8, False)
    assert verify(bus.root).damaged == []
    bus.restart()
    assert (bus.texts(), bus.topics(), notices(bus)) == (ALL, topics, [])
    assert bus.status()["bus_id"] == before["bus_id"]
    assert bus.status()["epoch"] != before["epoch"]
    assert bus.page(409, start=cursor)["code"] == "foreign_cursor"
    assert bus.http.get(f"/v1/reports/traffic/{DAY}").data == harm.parquet()
    published = bus.publish("a")
    assert (published["seq"], published["topic_seq"]) == (9, 5)
    assert bus.rotate()[0]["path"] == f"stores/a/{DAY}.3.duckdb"


def test_a_rebuild_adopts_only_real_reports_and_hides_them_from_limited_tokens(bus):
    furnish(bus)
    bus.close()
    strays = [f"traffic/{DAY} copy", "traffic/20270101", "traffic/2027-W01-1", f"Old/{DAY}"]
    for stray in strays:
        disk.write(bus.root / f"reports/{stray}.parquet", harm.parquet())
    (bus.root / "reports/traffic/2026-12-31.parquet").mkdir()
    harm.delete(bus.root / "state.sqlite")
    rebuild(bus.root)
    assert verify(bus.root).damaged == []
    bus.restart()
    reports = bus.call("GET", "/v1/reports")["reports"]
    assert [(each["name"], each["day"], each["rows"]) for each in reports] == [("traffic", DAY, 1)]
    assert bus.core.reports.all(Patterns.parse(["a"])) == []
    assert all((bus.root / f"reports/{stray}.parquet").exists() for stray in strays)


def test_verify_names_a_report_that_cannot_be_read(bus):
    furnish(bus)
    bus.close()
    harm.delete(bus.root / harm.REPORT)
    (bus.root / harm.REPORT).mkdir()
    [found] = verify(bus.root).damaged
    assert (found.path, found.cause) == (harm.REPORT, "it cannot be read: Is a directory")


def test_files_alone_do_not_begin_again_at_seq_1(bus):
    furnish(bus)
    bus.close()
    for path in bus.root.glob("state.*"):
        path.unlink()
    assert_refused(bus, "missing or empty")
    rebuild(bus.root)
    bus.restart()
    assert (bus.texts(), bus.publish("a")["seq"]) == (ALL, 9 + MARGIN)


@pytest.mark.parametrize("damage", HARMS)
@pytest.mark.parametrize("last", ["publishes", "acks"])
def test_a_damaged_write_ahead_log_is_not_taken_for_a_shorter_one(bus, damage, last):
    queue = furnish(bus)
    for _ in range(4):
        send(bus, "a+") if last == "publishes" else queue.ack(queue.receive(limit=1))
    kill(bus)
    damage(bus.root / "state.sqlite-wal")
    assert_refused(bus, "state.sqlite-wal is damaged or missing")

    assert rebuild(bus.root).kept_tables
    bus.restart()
    published = bus.publish("a", "new")
    assert published["seq"] > 12
    assert published["topic_seq"] > 8
    assert bus.texts()[:8] == ALL
    assert queue.page()["gap"]


def test_a_rebuild_keeps_the_blocks_beside_a_damaged_one(bus):
    queue = furnish(bus)
    queue.drain()
    for text in ("a5", "a6", "c1"):
        send(bus, text)
    kill(bus)
    with closing(sqlite3.connect(bus.root / "state.sqlite")) as connection, connection:
        connection.execute("UPDATE journal SET checksum = zeroblob(8) WHERE last_seq = 10")
    assert "block that ends at seq 10" in verify(bus.root).damaged[0].cause
    with pytest.raises(CannotStartError, match="block that ends at seq 10"):
        bus.restart()

    done = rebuild(bus.root)
    assert (done.old_state / "state.sqlite").exists()
    bus.restart()
    assert (bus.texts(), queue.drain()) == ([*ALL, "a5", "c1"], ["a5", "c1"])
    assert queue.info("lag", "missed") == (0, 1)
    assert bus.publish("a")["topic_seq"] > 6


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE stores SET floor_seq = 4096",
        "UPDATE topics SET count = count + 4",
        "UPDATE files SET count = count + 4",
        "UPDATE subscriptions SET settings = replace(settings, 'mode', 'mofe')",
        "ALTER TABLE queues RENAME told TO tole",
    ],
)
def test_wrong_tables_in_a_state_with_no_checksum_are_found_and_not_kept(bus, change):
    furnish(bus)
    kill(bus)
    with closing(sqlite3.connect(bus.root / "state.sqlite")) as connection, connection:
        connection.execute(change)
    assert verify(bus.root).damaged[0].path == "state.sqlite"
    assert not rebuild(bus.root).kept_tables
    bus.restart()
    assert bus.texts() == ALL


def test_a_rebuild_brings_back_nothing_that_expired_and_reuses_none_of_its_numbers(bus):
    send(bus, "a1", "a2", "b1", "c1")
    bus.clock.advance(100)
    send(bus, "a3", "b2")
    bus.rotate()
    bus.call("POST", "/v1/prune", {"store": "a", "before": "50s"})
    bus.call("POST", "/v1/erase", {"topics": ["c"]})
    topics = bus.topics()
    bus.close()
    rebuild(bus.root)
    bus.restart()
    assert (bus.texts(), bus.topics()) == (["b1", "a3", "b2"], topics)


def test_a_rebuild_gives_up_no_file_by_itself(bus):
    furnish(bus)
    with pytest.raises(CannotStartError, match="Another server"):
        rebuild(bus.root)
    with pytest.raises(ConflictError, match="A server is using"):
        verify(bus.root)
    bus.close()
    harm.cut(bus.root / SEALED)
    with pytest.raises(FileDamagedError, match=SEALED):
        rebuild(bus.root)


@pytest.mark.parametrize("name", ["state.sqlite", "state.sqlite-wal"])
def test_a_state_that_is_deleted_under_the_bus_fails_readiness_and_loses_no_message(bus, name):
    send(bus, "a1")
    (bus.root / name).unlink()
    send(bus, "a2")
    bus.core.patrol.go_round()
    assert "state_damaged" in bus.call("GET", "/readyz", status=503)["detail"]
    bus.rotate()
    bus.close()
    if verify(bus.root).damaged:
        rebuild(bus.root)
    bus.restart()
    assert bus.texts() == ["a1", "a2"]


def test_a_torn_witness_does_not_stop_the_start(bus):
    furnish(bus)
    bus.close()
    harm.flip(bus.root / "state.witness")
    assert [found.path for found in verify(bus.root).damaged] == ["state.witness"]
    bus.restart()
    assert bus.texts() == ALL


def test_a_migration_first_keeps_a_copy_which_an_erasure_deletes(bus, monkeypatch):
    furnish(bus)
    send(bus, "a5")
    kill(bus)
    present = migrations()
    copy = bus.root / f"state.version-{len(present)}.sqlite"
    monkeypatch.setattr(state, "migrations", lambda: [*present, "DELETE FROM journal; nonsense"])
    with pytest.raises(CannotStartError, match="nonsense"):
        bus.restart()
    monkeypatch.setattr(state, "migrations", lambda: [*present, "CREATE TABLE later (x)"])
    bus.restart()
    assert bus.texts() == [*ALL, "a5"]
    assert bus.core.state.read("PRAGMA user_version").fetchall() == [(len(present) + 1,)]
    with closing(sqlite3.connect(copy)) as old:
        assert old.execute("PRAGMA user_version").fetchall() == [(len(present),)]
        assert old.execute("SELECT last_seq FROM journal").fetchall() == [(9,)]
    bus.call("POST", "/v1/erase", {"topics": ["a"]})
    assert not copy.exists()


def test_a_rebuild_that_is_interrupted_at_any_step_can_be_run_again(bus, clock, monkeypatch):
    furnish(bus)
    send(bus, "a5", "c1")
    kill(bus)
    with harm.images(monkeypatch, bus.root) as crashes:
        rebuild(bus.root)
    assert len(crashes) > 6
    for image in crashes:
        rebuild(image)
        with closing(type(bus)(image, clock)) as again:
            assert again.texts() == [*ALL, "a5", "c1"]
            assert again.publish("c")["topic_seq"] > 1
