"""Leases, retries, seeks and settings."""

import gevent
import pytest

from bus_core.errors import CannotStartError
from tests.subscriptions.queues import Queue, publish, texts


def attempts(messages):
    return [(message["text"], message["attempt"]) for message in messages]


def test_each_message_goes_to_one_consumer_and_only_matching_ones_count(bus):
    queue = Queue(bus, topics=["jobs"], tags={"kind": "x"})
    publish(bus, "1", "2", "3", tags={"kind": "x"})
    publish(bus, "other tag", tags={"kind": "y"})
    publish(bus, "other topic", topic="else", tags={"kind": "x"})
    bus.clock.advance(7)
    assert queue.info("lag", "lag_seconds") == (3, 7)
    assert [texts(queue.receive(name, limit=2)) for name in "abc"] == [["1", "2"], ["3"], []]
    assert [(c["name"], c["in_flight"]) for c in queue.info()["consumers"]] == [
        ("a", 2),
        ("b", 1),
        ("c", 0),
    ]


def test_backoff_doubles_up_to_its_limit_and_a_delay_replaces_it(bus):
    queue = Queue(bus, backoff=10, max_backoff=30)
    publish(bus, "1")
    held = queue.receive()
    for attempt, (pause, body) in enumerate(
        [(10, {}), (20, {}), (30, {}), (3, {"delay": "3s"})], 2
    ):
        assert queue.nack(held, **body) == (1, 0)
        bus.tick(pause - 1)
        assert queue.receive() == []
        bus.tick(1)
        assert attempts(held := queue.receive()) == [("1", attempt)]


def test_a_stale_receipt_never_disturbs_a_newer_lease(bus):
    queue = Queue(bus)
    publish(bus, "1")
    old = queue.receive()
    bus.tick(31)
    bus.crash()
    bus.tick(31)
    new = queue.receive("other")
    for action, body in (("ack", {}), ("nack", {"dead": True}), ("extend", {})):
        assert queue.settle(action, [*old, {"receipt": "nonsense"}], **body) == (0, 2)
    assert queue.info("in_flight", "dead") == (1, 0)
    assert queue.ack(new + new) == (1, 1)


def test_leases_hold_when_the_clock_steps_back_across_a_restart(bus, clock):
    queue = Queue(bus)
    publish(bus, "1", "2")
    held = queue.receive()
    queue.nack(held[1:], delay=10)
    clock.jump(-3600)
    bus.crash()
    assert queue.receive("other") == []
    bus.tick(10)
    assert (texts(queue.receive("other")), queue.ack(held[:1])) == (["2"], (1, 0))


@pytest.mark.parametrize("cause", ["publish", "timeout", "ack", "resume"])
def test_a_waiting_consumer_is_woken(bus, cause):
    queue = Queue(bus, max_in_flight=1, paused=cause == "resume")
    if cause != "publish":
        publish(bus, "1", "2")
    held = queue.receive("first")
    poll = gevent.spawn(queue.receive, "second", wait=60)
    gevent.idle()
    assert not poll.ready()
    {
        "publish": lambda: publish(bus, "1"),
        "timeout": lambda: bus.clock.advance(32),
        "ack": lambda: queue.ack(held),
        "resume": lambda: Queue(bus, paused=False),
    }[cause]()
    assert texts(poll.get(timeout=30)) == ["2" if cause == "ack" else "1"]


def test_max_bytes_bounds_a_batch_but_lets_one_message_through(bus):
    queue = Queue(bus)
    publish(bus, "x" * 50, "y" * 4, "z" * 4, "w" * 4)
    assert [len(queue.receive(max_bytes=10)) for _ in range(4)] == [1, 2, 1, 0]


def test_peek_shows_what_is_next_and_leases_nothing(bus):
    queue = Queue(bus)
    publish(bus, "1", "2", "3", "4")
    queue.nack(queue.receive(limit=2)[:1])
    peeked = bus.call("GET", f"{queue.path}/peek", limit=2)["messages"]
    assert (texts(peeked), "receipt" in peeked[0]) == (["1", "3"], False)
    assert attempts(queue.receive()) == [("3", 1), ("4", 1)]


def test_seek_replays_skips_and_ends_leases(bus):
    queue = Queue(bus)
    publish(bus, "1", "2")
    publish(bus, "3", "4", topic="more")
    held = queue.receive()
    assert queue.seek("seq:2")["lag"] == 3
    assert (queue.ack(held), queue.drain()) == ((0, 4), ["2", "3", "4"])
    queue.seek("last:1")
    bus.crash()
    assert queue.drain() == ["2", "4"]
    queue.seek("earliest")
    assert (queue.seek("now")["lag"], queue.drain()) == (0, [])
    assert queue.seek("seq:99", status=400)["code"] == "invalid_request"


def test_an_update_keeps_the_position_and_the_settings_that_it_leaves_out(bus):
    publish(bus, "old")
    queue = Queue(bus, topics=["jobs"], start="now", ack_timeout="5s")
    publish(bus, "new")
    Queue(bus, start="earliest", max_attempts=2)
    assert queue.info("topics", "from", "ack_timeout", "max_attempts") == (["jobs"], "now", 5, 2)
    assert queue.drain() == ["new"]
    assert bus.call("PUT", queue.path, {"mode": "multicast"}, 409)["code"] == "conflict"
    publish(bus, "wider", topic="more")
    Queue(bus, topics=["jobs", "more"])
    assert (queue.info("lag"), queue.drain()) == ((1,), ["wider"])


@pytest.mark.parametrize(
    "body", [{"mode": "x"}, {"topics": []}, {"ack_timeout": 0}, {"topic": ["a"]}, {"from": "x"}]
)
def test_wrong_settings_make_no_subscription(bus, body):
    bus.call("PUT", "/v1/subscriptions/s", body, 400)
    assert bus.call("GET", "/v1/subscriptions") == {"subscriptions": []}


def test_a_deleted_subscription_is_gone_for_those_who_wait_and_after_a_crash(bus):
    queue = Queue(bus)
    poll = gevent.spawn(queue.page, wait=60, status=404)
    gevent.idle()
    bus.call("DELETE", queue.path)
    assert poll.get(timeout=30)["code"] == "not_found"
    bus.crash()
    bus.call("GET", queue.path, status=404)


def test_a_declared_subscription_follows_the_file_but_keeps_its_position_and_pause(open_bus):
    bus = open_bus(subscriptions=[{"name": "work", "topics": ["jobs"], "max_attempts": 5}])
    publish(bus, "1")
    queue = Queue(bus)
    assert queue.drain() == ["1"]
    Queue(bus, paused=True)
    bus.restart(subscriptions=[{"name": "work", "topics": ["jobs"]}])
    assert queue.info("lag", "paused", "max_attempts") == (0, True, 300)
    with pytest.raises(CannotStartError, match="delete it first"):
        bus.restart(subscriptions=[{"name": "work", "mode": "multicast"}])


def test_multicast_gives_each_consumer_everything_and_forgets_one_that_stays_away(open_bus):
    bus = open_bus(retention="1h")
    queue = Queue(bus, mode="multicast", forget_after="1d")
    publish(bus, "1", "2")
    assert (queue.drain("a"), texts(queue.receive("b", limit=1))) == (["1", "2"], ["1"])
    assert queue.page("", status=400)["code"] == "invalid_request"
    bus.restart()
    for _ in range(3):
        assert (bus.texts(), queue.info("lag")) == (["1", "2"], (2,))
        queue.receive("a")
        bus.tick(10 * 3600)
    assert ([c["name"] for c in queue.info()["consumers"]], bus.texts()) == (["a"], [])


def test_the_state_does_not_grow_with_the_backlog(bus):
    queue = Queue(bus, mode="key_shared")
    bus.batch([{"topic": "jobs", "key": "stuck"}])
    queue.nack(queue.receive(), delay="1h")
    bus.batch([{"topic": "jobs", "key": "stuck"}] * 30_000 + [{"topic": "jobs", "text": "free"}])
    assert (queue.drain(), queue.info("lag")) == (["free"], (30_001,))
    sizes = "SELECT sum(length(entries)) + (SELECT sum(length(keys)) FROM parked_keys) FROM entries"
    assert bus.core.state.read(sizes).fetchall()[0][0] < 100


def test_a_message_shows_where_each_subscription_stands(bus):
    queues = {
        name: Queue(bus, name) for name in ("dead", "done", "in_flight", "queued", "retrying")
    }
    Queue(bus, "unrelated", topics=["else"])
    publish(bus, "1")
    held = {name: queue.receive() for name, queue in queues.items() if name != "queued"}
    queues["dead"].nack(held["dead"], dead=True)
    queues["done"].ack(held["done"])
    queues["retrying"].nack(held["retrying"])
    found = [(each.subscription, each.state) for each in bus.core.subscriptions.standings(1)]
    assert found == [(name, name) for name in queues]


def test_narrowing_the_topics_drops_what_was_waiting_for_a_retry(bus):
    queue = Queue(bus)
    publish(bus, "old", topic="else")
    publish(bus, "kept")
    queue.nack(queue.receive(), delay=0)
    Queue(bus, topics=["jobs"])
    assert (queue.info("lag"), queue.drain()) == ((1,), ["kept"])


def test_a_multicast_consumer_may_begin_with_a_seek(bus):
    queue = Queue(bus, mode="multicast")
    publish(bus, "1")
    assert queue.seek("now", consumer="x")["lag"] == 0


def test_a_damaged_file_in_one_subscriptions_way_is_named_and_the_list_still_works(bus):
    Queue(bus, tags={"a": "b"})
    publish(bus, "1", tags={"a": "b"})
    [file] = bus.rotate()
    bus.restart()
    (bus.root / file["path"]).unlink()
    [listed] = bus.call("GET", "/v1/subscriptions")["subscriptions"]
    assert file["path"] in listed["damage"]


def test_the_lag_is_found_in_one_read_while_a_consumer_goes_on(bus, monkeypatch):
    queue = Queue(bus)
    publish(bus, *map(str, range(50)))
    bus.core.log.archiver.drain(forget=True)
    history, reads = bus.core.log.reader.history, []
    window = history.window

    def overtaken(scan, after):
        if scan.rows == 1 and "payload" not in scan.columns:
            reads.append(after)
            queue.ack(queue.receive(limit=2))
        return window(scan, after)

    monkeypatch.setattr(history, "window", overtaken)
    bus.clock.advance(5)
    assert (queue.info("lag_seconds"), reads) == ((5,), [0])
