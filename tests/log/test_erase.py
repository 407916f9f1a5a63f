import os

import duckdb
import pytest

from bus_core.log import rewriter
from bus_core.log.catalog import Catalog
from bus_core.log.state import State
from tests.subscriptions.queues import Queue

SECRET = os.urandom(20).hex()


def traces(bus):
    """Files that hold the secret as it is, or in a table once it is decompressed."""
    found = []
    for path in filter(os.path.isfile, bus.root.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".duckdb":
            with duckdb.connect(path, read_only=True) as connection:
                content += repr(connection.execute("FROM messages").fetchall()).encode()
        found += [path.name] * (SECRET[:16].encode() in content)
    return found


def spread(bus):
    """Puts the secret in a sealed file, an active one, a dead letter and the journal."""
    queue = Queue(bus, mode="key_shared")
    for place in ("sealed", "active", "journal"):
        secret = {"text": SECRET, "key": SECRET, "id": SECRET + place, "tags": {"user": SECRET}}
        bus.batch([{"topic": "t.a"} | secret, {"topic": "t.b", "text": place}])
        if place == "sealed":
            bus.rotate()
            queue.nack(queue.receive(limit=1), dead=True, reason=SECRET)
        elif place == "active":
            bus.tick(60)
    assert len(traces(bus)) >= 4
    return queue


@pytest.mark.parametrize(
    "request_", [{"topics": ["t.a"]}, {"key": SECRET}, {"tags": {"user": SECRET}}]
)
def test_erased_bytes_leave_the_store_root(bus, request_):
    queue, cursor = spread(bus), bus.page(limit=1)["cursor"]
    erased = {"count": 3, "bytes": 120}
    assert bus.call("POST", "/v1/erase", request_ | {"dry_run": True}) == erased
    assert len(bus.read()) == 6
    assert bus.call("POST", "/v1/erase", request_) == erased
    assert traces(bus) == []
    assert bus.texts() == ["sealed", "active", "journal"]
    assert bus.page(start=cursor)["gap"]
    assert queue.info("dead", "lag", "missed") == (0, 3, 2)
    bus.crash()
    assert bus.topics()["t.a"]["count"] == 0
    assert bus.publish("t.a", id=SECRET + "journal") | {"receive_time": 0} == {
        "seq": 8,
        "topic_seq": 4,
        "receive_time": 0,
        "duplicate": False,
    }


def test_erasing_everything_leaves_no_file(bus):
    spread(bus)
    assert bus.call("POST", "/v1/erase", {"topics": ["*"]})["count"] == 6
    assert (list(bus.root.rglob("*.duckdb")), traces(bus), bus.status()["messages"]) == ([], [], 0)


def test_erasing_nothing_in_particular_is_refused(bus):
    assert bus.call("POST", "/v1/erase", {}, 400)["code"] == "invalid_request"


def test_a_sealed_file_is_replaced_under_a_new_name_and_others_are_left_alone(bus):
    bus.batch([{"topic": topic} for topic in ("a.x", "a.y", "b")])
    before = bus.rotate()
    assert bus.call("DELETE", "/v1/topics/a.x")["count"] == 1
    after = bus.files()
    assert after[1] == before[1]
    assert (after[0]["path"], after[0]["state"]) == ("stores/a/2027-01-02.2.duckdb", "sealed")
    bus.call("GET", f"/v1/files/{before[0]['id']}", status=404)


def test_expired_rows_that_are_still_on_disk_are_erased_too(open_bus):
    bus = open_bus(
        stores=[{"name": "t", "topics": ["*"], "max_messages": 2, "when_full": "drop_oldest"}]
    )
    bus.batch([{"topic": "t", "key": "k", "text": SECRET}, {"topic": "t", "text": "1"}])
    bus.rotate()
    bus.publish("t", "2")
    assert bus.call("POST", "/v1/erase", {"key": "k"})["count"] == 0
    assert (traces(bus), bus.texts(), bus.topics()["t"]["count"]) == ([], ["1", "2"], 2)


def test_a_large_erasure_takes_several_copies(bus, monkeypatch):
    monkeypatch.setattr(rewriter, "_MOST_REMOVED_BYTES", 1)
    monkeypatch.setattr(rewriter, "PIECE_BYTES", 4)
    bus.batch([{"topic": "t", "key": str(n % 2), "text": str(n)} for n in range(10)])
    bus.call("POST", "/v1/erase", {"key": "0"})
    assert bus.texts() == ["1", "3", "5", "7", "9"]


@pytest.mark.parametrize(
    "step",
    [
        (rewriter.Rewriter, "_copy"),
        (rewriter.Rewriter, "_swap"),
        (Catalog, "destroy"),
        (State, "scrub"),
    ],
    ids=lambda step: step[1],
)
def test_an_erasure_that_was_cut_short_is_finished_after_a_crash(bus, monkeypatch, step):
    spread(bus)
    with monkeypatch.context() as patch:
        patch.setattr(*step, lambda *_: 1 / 0)
        bus.call("POST", "/v1/erase", {"key": SECRET}, 500)
    bus.crash()
    bus.tick()
    assert traces(bus) == []
    assert bus.texts() == ["sealed", "active", "journal"]
    assert {topic: row["count"] for topic, row in bus.topics().items()} == {"t.a": 0, "t.b": 3}
