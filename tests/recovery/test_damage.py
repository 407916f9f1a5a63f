"""A damaged file is reported and kept, until an operator puts a copy back or gives it up."""

import shutil

import duckdb
import pytest

from bus_core.recovery.verify import verify
from tests.recovery import harm
from tests.recovery.harm import ACTIVE, ALL, DAY, HARMS, REPORT, SEALED, furnish, notices, send
from tests.subscriptions.queues import Queue, texts


def give_up(bus, path, status=200):
    return bus.call("DELETE", "/v1/damaged", None, status, file=path)


def lose(bus, path):
    (bus.root / path).unlink()
    return give_up(bus, path)


@pytest.mark.parametrize("path", [SEALED, ACTIVE, REPORT])
@pytest.mark.parametrize("damage", HARMS)
def test_damage_is_reported_and_kept_until_a_good_copy_is_put_back(bus, path, damage):
    furnish(bus)
    bus.close()
    good = (bus.root / path).read_bytes()
    damage(bus.root / path)
    before = harm.checksums(bus.root)
    assert [found.path for found in verify(bus.root).damaged] == [path]
    assert harm.checksums(bus.root) == before

    bus.restart()
    if damage is not harm.flip:
        assert path in notices(bus)[0]
    if path == REPORT:
        assert bus.call("GET", f"/v1/reports/traffic/{DAY}", status=500)["code"] == "file_damaged"
        assert bus.call("GET", "/v1/reports")["reports"][0]["state"] == "pending"
    else:
        refusal = bus.page(500, topic="a", start="seq:1" if path == SEALED else "seq:5")
        assert (refusal["code"], path in refusal["detail"]) == ("file_damaged", True)
        assert [file["path"] for file in bus.files(state="damaged")] == [path]
    assert path in notices(bus)[0]
    assert bus.texts(topic="b") == ["b1", "b2", "b3", "b4"]
    send(bus, "a5")
    bus.tick(60)
    assert harm.checksums(bus.root).get(path) == before.get(path)

    bus.call("PUT", "/v1/damaged", good[:-4096] or b"x", 409, file=path)
    bus.call("PUT", "/v1/damaged", good, 204, file=path)
    assert (notices(bus), bus.texts()) == ([], [*ALL, "a5"])
    assert bus.call("GET", "/v1/reports")["reports"][0]["state"] == "done"
    bus.rotate()
    bus.close()
    assert verify(bus.root).damaged == []


@pytest.mark.parametrize("path", [SEALED, ACTIVE, REPORT])
def test_a_round_notices_damage_and_a_copy_with_no_read(bus, path):
    furnish(bus)
    good = (bus.root / path).read_bytes()
    for damage in (harm.delete, harm.cut, harm.flip):
        damage(bus.root / path)
        bus.core.patrol.go_round()
        assert path in notices(bus)[0]
        (bus.root / path).write_bytes(good)
        bus.core.patrol.go_round()
        assert notices(bus) == []
    assert bus.texts() == ALL


def test_no_flipped_bit_changes_what_is_read(bus):
    furnish(bus)
    path = bus.root / ACTIVE
    good, outcomes = path.read_bytes(), set()
    for offset in [0, 9, 13, 4100, 8200, *range(12_300, len(good), 30_011)]:
        harm.flip_at(path, offset)
        found = bus.call("POST", "/v1/verify")["damaged"]
        bus.core.log.catalog.erasures += 1  # Nothing comes from a cache.
        outcomes.add(bool(found))
        if not found:
            assert bus.texts() == ALL
        path.write_bytes(good)
    assert True in outcomes


def test_an_older_copy_of_an_active_file_is_not_appended_to(bus):
    furnish(bus)
    older = (bus.root / ACTIVE).read_bytes()
    send(bus, "a5")
    bus.tick(60)
    (bus.root / ACTIVE).write_bytes(older)
    send(bus, "a6")
    bus.tick(60)
    assert "holds 2 of its 3 messages" in notices(bus)[0]
    assert (bus.root / ACTIVE).read_bytes() == older
    assert [file["state"] for file in bus.files(topic="a")] == ["sealed", "damaged", "active"]


def test_damage_from_while_the_bus_was_stopped_is_not_sealed_or_downloaded(bus):
    send(bus, "a1")
    [sealed] = bus.rotate()
    send(bus, "a2", "a-needle")
    bus.tick(60)
    bus.close()
    harm.flip_at(bus.root / SEALED, -1)
    harm.flip(bus.root / ACTIVE)
    bus.restart()
    assert bus.rotate() == []
    assert bus.call("GET", f"/v1/files/{sealed['id']}", status=500)["code"] == "file_damaged"
    assert len(bus.files(state="damaged")) == 2


def test_a_copy_that_holds_more_than_its_record_repeats_nothing(bus):
    furnish(bus)
    shutil.move(bus.root / ACTIVE, copy := bus.root.with_name("copy.duckdb"))
    send(bus, "a5")
    bus.tick(60)
    with duckdb.connect(copy) as connection:
        connection.execute("INSERT INTO messages SELECT * REPLACE (9 AS seq) FROM messages LIMIT 1")
    bus.call("PUT", "/v1/damaged", copy.read_bytes(), 204, file=ACTIVE)
    bus.rotate()
    with duckdb.connect(bus.root / ACTIVE, read_only=True) as connection:
        assert connection.execute("SELECT list(seq) FROM messages").fetchall() == [([5, 7],)]


def test_only_a_damaged_file_can_be_replaced_or_given_up(bus):
    furnish(bus)
    for path in (SEALED, REPORT, "state.sqlite", "../elsewhere"):
        bus.call("PUT", "/v1/damaged", b"x", 404, file=path)
        give_up(bus, path, 404)
    assert bus.texts() == ALL


def test_a_file_that_the_catalog_does_not_list_is_reported_and_left_alone(bus):
    furnish(bus)
    shutil.copy(bus.root / SEALED, stray := bus.root / f"stores/a/{DAY}.3.duckdb")
    bus.rotate()
    send(bus, "a5")
    bus.restart()
    assert (bus.texts(), stray.read_bytes()) == ([*ALL, "a5"], (bus.root / SEALED).read_bytes())
    bus.close()
    assert [found.cause for found in verify(bus.root).damaged] == ["the catalog does not list it"]


@pytest.mark.parametrize(("path", "lost"), [(SEALED, {"a1", "a2"}), (ACTIVE, {"a3", "a4"})])
def test_giving_up_tells_readers_and_subscriptions_and_numbering_goes_on(bus, path, lost):
    queue, other = furnish(bus), Queue(bus, "other", topics=["b"])
    cursor, left = bus.page(topic="a", until="seq:1")["cursor"], [t for t in ALL if t not in lost]
    assert queue.info("lag") == (8,)
    assert lose(bus, path) == {"count": 2, "bytes": 4}
    for _ in ("as it runs", "after a crash"):
        assert (bus.texts(), notices(bus), bus.topics()["a"]["count"]) == (left, [], 2)
        assert bus.page(topic="a", start=cursor)["gap"]
        assert (queue.info("lag", "missed"), other.info("lag", "missed")) == ((6, 2), (4, 0))
        bus.crash()
    page = queue.page()
    assert (texts(page["messages"]), page["gap"]) == (left, True)
    published = bus.publish("a")
    assert (published["seq"], published["topic_seq"]) == (9, 5)
    assert bus.call("GET", "/v1/reports")["reports"][0]["state"] == "done"


@pytest.mark.parametrize("mode", ["shared", "key_shared", "multicast"])
@pytest.mark.parametrize(("acked", "leased"), [(0, 1), (1, 0), (1, 3), (3, 2), (5, 1)])
def test_missed_is_exact_wherever_a_subscription_stood(bus, mode, acked, leased):
    sent, queue = ["a1", "b1", "a2", "b2", "a3", "b3"], Queue(bus, mode=mode)
    send(bus, *sent)
    bus.rotate()
    taken = queue.receive(limit=acked + leased)
    queue.ack(taken[:acked])
    lose(bus, SEALED)
    left = [text for text in sent[acked:] if text[0] == "b"]
    assert queue.info("lag", "missed") == (len(left), len(sent) - acked - len(left))
    queue.nack(taken, release=True)
    assert queue.drain() == left


def test_what_had_expired_of_a_file_is_not_counted_twice(open_bus):
    store = {"name": "a", "topics": ["*"], "max_messages": 5, "when_full": "drop_oldest"}
    bus = open_bus(stores=[store])
    send(bus, "a1", "b1", "a2", "b2", "a3")
    bus.rotate()
    send(bus, "b3", "a4")
    assert lose(bus, SEALED) == {"count": 3, "bytes": 6}
    assert [topic["count"] for topic in bus.topics().values()] == [1, 1]
    assert bus.texts() == ["b3", "a4"]


def test_a_key_that_waits_for_a_lost_dead_letter_is_delivered_again(bus):
    queue = Queue(bus, mode="key_shared")
    bus.batch([{"topic": "a", "key": "k", "text": text} for text in "12"])
    queue.nack(queue.receive(limit=1), dead=True)
    bus.restart()
    assert queue.receive() == []
    lose(bus, bus.files(topic="!dead/*")[0]["path"])
    assert queue.drain() == ["1", "2"]


def test_a_damaged_report_can_be_given_up(bus):
    furnish(bus)
    lose(bus, REPORT)
    bus.call("GET", f"/v1/reports/traffic/{DAY}", status=404)
    assert notices(bus) == []


def test_sql_refuses_a_damaged_report_and_answers_other_queries(bus):
    furnish(bus)
    harm.flip(bus.root / REPORT)
    bus.core.patrol.go_round()
    refusal = bus.call("POST", "/v1/sql", {"sql": "FROM reports.traffic"}, 500)
    assert refusal["code"] == "file_damaged"
    assert bus.call("POST", "/v1/sql", {"sql": "SELECT count(*) FROM messages"})["rows"] == [[8]]


def test_the_ui_and_the_metrics_show_damage(bus):
    furnish(bus).receive(limit=1)
    harm.delete(bus.root / SEALED)
    harm.cut(bus.root / REPORT)
    bus.restart()
    overview = bus.http.get("/")
    assert (overview.status_code, SEALED in overview.text) == (200, True)
    metrics = bus.http.get("/metrics").text.splitlines()
    assert {'bus_files{state="damaged"} 1.0', "bus_notices 2.0"} <= set(metrics)
