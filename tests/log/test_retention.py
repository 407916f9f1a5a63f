import pytest

from bus_core import disk
from tests.subscriptions.queues import Queue, texts


def limited(open_bus, **limits):
    return open_bus(stores=[{"name": "s", "topics": ["s*"]} | limits])


def fill(bus, count, first=0, topic="s"):
    return bus.batch([{"topic": topic, "text": f"{n:04}"} for n in range(first, first + count)])


def numbers(bus, **query):
    return [int(text) for text in bus.texts(**query)]


def on_disk(bus):
    return sorted(path.name for path in bus.root.rglob("*.duckdb"))


@pytest.mark.parametrize("archived", [False, True])
def test_age_applies_as_a_read_begins_and_numbering_goes_on(open_bus, clock, archived):
    bus = limited(open_bus, retention="10s")
    cursor = bus.page()["cursor"]
    fill(bus, 2)
    clock.advance(6)
    fill(bus, 1, 2)
    bus.publish("kept", "9")
    if archived:
        bus.restart()
    clock.advance(5)
    page = bus.page(start=cursor)
    assert (texts(page["messages"]), page["gap"]) == (["0002", "9"], True)
    assert not bus.page(start=page["cursor"])["gap"]
    assert not bus.page(start=cursor, topic="kept")["gap"]
    assert bus.call("GET", "/v1/messages/1", status=404)["code"] == "not_found"
    assert (bus.topics()["s"]["count"], bus.topics()["s"]["bytes"]) == (1, 4)
    bus.tick(60)
    bus.crash()
    assert (bus.texts(topic="s"), bus.publish("s")["topic_seq"]) == ([], 4)


def test_reading_from_earliest_is_no_gap_but_asking_for_what_is_gone_is(open_bus):
    bus = limited(open_bus, max_messages=2, when_full="drop_oldest")
    bus.publish("other")
    fill(bus, 5)
    first = bus.page(limit=1)
    assert (first["gap"], bus.page(start=first["cursor"])["gap"]) == (False, False)
    gaps = {
        s: bus.page(topic="s", start=s)["gap"]
        for s in ("seq:2", "seq:5", "topic_seq:3", "topic_seq:4")
    }
    assert gaps == {"seq:2": True, "seq:5": False, "topic_seq:3": True, "topic_seq:4": False}


def test_the_default_retention_holds_for_stores_that_set_none(open_bus):
    bus = open_bus(retention="1h", stores=[{"name": "s", "topics": ["s"], "retention": "1y"}])
    bus.batch([{"topic": "s", "text": "own"}, {"topic": "auto", "text": "default"}])
    bus.tick(3601)
    assert bus.texts() == ["own"]


def test_a_store_that_is_no_longer_configured_keeps_its_own_retention(open_bus):
    bus = limited(open_bus, retention="1d")
    fill(bus, 1)
    bus.restart(stores=[], retention="1s")
    bus.tick(3600)
    assert numbers(bus) == [0]
    bus.tick(86_400)
    assert numbers(bus) == []


def test_expired_files_leave_the_disk_and_a_short_limit_rolls_them_early(open_bus):
    bus = limited(open_bus, retention="150s")
    for minute in range(12):
        fill(bus, 1, minute)
        bus.tick(60)
        assert len(on_disk(bus)) <= 2
    assert numbers(bus) == [10, 11]
    bus.tick(150)
    assert on_disk(bus) == []


@pytest.mark.parametrize("limit", [{"max_messages": 5}, {"max_bytes": 21}])
def test_drop_oldest_keeps_the_newest_that_fit(open_bus, limit):
    bus = limited(open_bus, when_full="drop_oldest", **limit)
    for first in (0, 4, 8):
        fill(bus, 4, first)
        bus.rotate()
    assert numbers(bus) == [7, 8, 9, 10, 11]
    assert [file["floor_seq"] for file in bus.files()] == [8, 8]
    fill(bus, 30, 12)
    bus.crash()
    assert numbers(bus) == [37, 38, 39, 40, 41]


def test_a_full_store_refuses_whole_batches_until_it_has_room(open_bus, clock):
    bus = limited(open_bus, max_messages=3, retention="1min")
    fill(bus, 2)
    refused = bus.batch([{"topic": "other"}, {"topic": "s"}, {"topic": "s"}], 429)
    assert (refused["code"], "max_messages of 3" in refused["detail"]) == ("store_full", True)
    assert bus.batch([{"topic": "s"}] * 4, 400)["code"] == "limit_reached"
    assert list(bus.topics()) == ["s"]
    clock.advance(61)
    assert fill(bus, 3)["first_seq"] == 3


def test_nothing_that_is_owed_goes_and_status_names_who_holds_it(open_bus):
    bus = limited(open_bus, retention="10s")
    queue = Queue(bus, "billing", tags={"k": "v"})
    fill(bus, 1)
    bus.publish("s", "1", tag="k:v")
    fill(bus, 1, 2)
    bus.tick(3600)
    assert numbers(bus) == [1, 2]
    assert "'billing'" in bus.status()["notices"][0]["detail"]
    assert queue.drain() == ["1"]
    assert (numbers(bus), bus.status()["notices"], queue.info("missed")) == ([], [], (0,))


def test_delivery_resumes_when_retention_removes_what_filled_max_in_flight(open_bus):
    bus = limited(open_bus, retention="10s", drop_unacked=True)
    queue = Queue(bus, max_in_flight=2, ack_timeout="1h")
    fill(bus, 3)
    held = queue.receive()
    bus.tick(11)
    fill(bus, 1, 3)
    page = queue.page()
    assert (texts(page["messages"]), page["gap"], queue.page()["gap"]) == (["0003"], True, False)
    assert queue.ack(held) == (0, 2)
    bus.crash()
    assert queue.info("missed", "lag") == (3, 1)


def test_delete_when_acked_waits_for_every_subscription_and_for_there_to_be_one(open_bus):
    bus = limited(open_bus, delete_when_acked=True)
    fill(bus, 3)
    bus.tick(61)
    assert numbers(bus) == [0, 1, 2]
    fast, slow = Queue(bus, "fast"), Queue(bus, "slow")
    fast.drain()
    slow.ack(slow.receive(limit=2))
    assert numbers(bus) == [2]
    slow.drain()
    bus.tick()
    assert (numbers(bus), on_disk(bus)) == ([], [])


def test_a_year_long_leap_of_the_clock_expires_nothing_and_status_says_why(open_bus, clock):
    bus = limited(open_bus, retention="1d")
    queue = Queue(bus)
    fill(bus, 1)
    held = queue.receive()
    clock.jump(365 * 86_400)
    bus.tick(5)
    assert [notice["code"] for notice in bus.status()["notices"]] == ["clock_jumped"]
    assert (numbers(bus), queue.receive("other")) == ([0], [])
    assert fill(bus, 1, 1)["receive_time"].startswith("2027-01-02T12:00:05")
    clock.jump(-365 * 86_400)
    assert (queue.ack(held), bus.status()["notices"], numbers(bus)) == ((1, 0), [], [0, 1])


def test_a_leap_of_the_clock_that_lasts_is_believed(bus, clock):
    clock.jump(7200)
    assert bus.status()["time"].startswith("2027-01-02T12:00")
    clock.advance(73)
    assert bus.status()["time"].startswith("2027-01-02T14:01")


def test_prune_drops_a_stores_old_messages_for_good(bus):
    fill(bus, 2)
    bus.rotate()
    bus.tick(7200)
    fill(bus, 1, 2)
    request = {"store": "s", "before": "1h"}
    pruned = {"count": 2, "bytes": 8, "held_by": []}
    assert bus.call("POST", "/v1/prune", request | {"dry_run": True}) == pruned
    assert numbers(bus) == [0, 1, 2]
    assert bus.call("POST", "/v1/prune", request) == pruned
    assert on_disk(bus) == []
    bus.crash()
    assert numbers(bus) == [2]


@pytest.mark.parametrize("request_", [{"before": "1h"}, {"store": "s", "before": "3m"}])
def test_a_prune_that_could_mean_more_than_one_thing_is_refused(bus, request_):
    fill(bus, 1)
    assert bus.call("POST", "/v1/prune", request_, 400)["code"] == "invalid_request"


def test_below_min_free_disk_publishes_are_refused_while_acks_work(bus, monkeypatch):
    queue = Queue(bus)
    fill(bus, 1)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "free_bytes", lambda _: 1 << 20)
        bus.tick(1)
        assert bus.publish("s", status=503)["code"] == "disk_full"
        assert bus.call("GET", "/readyz", status=503)["code"] == "not_ready"
        assert queue.drain() == ["0000"]
    bus.tick(1)
    assert bus.publish("s")["seq"] == 2


def test_a_read_from_a_time_is_told_of_a_gap_after_that_time(open_bus):
    bus = limited(open_bus, retention="90s")
    for minute in range(3):
        fill(bus, 1, minute)
        bus.tick(60)
    bus.restart()
    assert [bus.page(start=f"2027-01-02T12:01:0{second}Z")["gap"] for second in "01"] == [
        True,
        False,
    ]


def test_a_dry_run_names_who_holds_messages_and_leaves_no_notice(bus):
    Queue(bus, "billing")
    fill(bus, 1)
    bus.tick(5)
    pruned = bus.call("POST", "/v1/prune", {"store": "s", "before": "1s", "dry_run": True})
    assert (pruned["held_by"], bus.status()["notices"]) == (["billing"], [])
