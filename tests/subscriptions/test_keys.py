"""key_shared."""

import gevent
import pytest

from tests.subscriptions.queues import Queue, publish, texts


@pytest.fixture
def queue(bus):
    return Queue(bus, mode="key_shared")


def test_a_nacked_key_waits_in_order_while_other_keys_flow_to_a_new_worker(bus, queue):
    publish(bus, "a1", "a2", "b1", "a3", "b2")
    queue.nack(queue.receive("first", limit=1), delay=10)
    assert (queue.drain("second"), queue.drain("first")) == (["b1", "b2"], [])
    bus.rotate()
    bus.crash()
    publish(bus, "a4")
    assert queue.drain("first") == []
    bus.tick(10)
    assert queue.drain("first") == ["a1", "a2", "a3", "a4"]


def test_a_key_stays_with_its_consumer_until_that_one_has_gone_quiet(bus, queue):
    publish(bus, "a1")
    assert queue.drain("first") == ["a1"]
    publish(bus, "a2")
    assert (queue.drain("second"), queue.drain("first")) == ([], ["a2"])
    publish(bus, "a3")
    bus.tick(31)
    assert queue.drain("second") == ["a3"]


def test_a_key_in_flight_goes_to_nobody_else_after_a_crash(bus, queue):
    publish(bus, "a1", "a2")
    held = queue.receive("first", limit=1)
    bus.crash()
    assert queue.drain("second") == []
    assert (queue.ack(held), queue.drain("first")) == ((1, 0), ["a2"])


def test_consumers_with_no_name_still_get_a_key_one_at_a_time(bus, queue):
    publish(bus, "a1", "a2")
    held = queue.receive("", limit=1)
    assert queue.receive("") == []
    queue.ack(held)
    assert queue.drain("") == ["a2"]


def test_new_keys_are_dealt_among_the_consumers_that_are_waiting(bus, queue):
    polls = [gevent.spawn(queue.receive, name, wait=60) for name in "wxyz"]
    gevent.idle()
    publish(bus, *(f"{key}1" for key in "abcdefgh"))
    assert [len(poll.get(timeout=30)) for poll in polls] == [2, 2, 2, 2]


@pytest.mark.parametrize(("action", "expected"), [("redrive", ["a1", "a2"]), ("discard", ["a2"])])
def test_a_dead_letter_holds_its_key_until_it_is_dealt_with(bus, queue, action, expected):
    publish(bus, "a1", "a2", "b1")
    queue.nack(queue.receive(limit=1), dead=True)
    bus.crash()
    assert (queue.drain(), queue.info("lag", "dead")) == (["b1"], (1, 1))
    assert queue.post(action) == {"count": 1}
    bus.crash()
    assert (queue.drain(), queue.info("lag", "dead")) == (expected, (0, 0))


def test_erasing_a_dead_letter_frees_its_key(bus, queue):
    publish(bus, "a1", "a2")
    queue.nack(queue.receive(limit=1), dead=True)
    bus.call("DELETE", "/v1/topics/!dead/work")
    assert queue.drain() == ["a2"]


def test_a_dead_letter_need_not_hold_its_key(bus):
    queue = Queue(bus, mode="key_shared", dead_holds_key=False)
    publish(bus, "a1", "a2")
    queue.nack(queue.receive(limit=1), dead=True)
    assert queue.drain() == ["a2"]


def test_a_message_that_kills_its_consumer_takes_none_behind_it_along(bus):
    queue = Queue(bus, mode="key_shared", max_attempts=1)
    publish(bus, "a1", "a2")
    queue.receive()
    bus.tick(40)
    assert texts(queue.dead()) == ["a1"]


def test_a_worker_that_lost_an_answer_gets_nothing_later_of_that_key_first(bus, queue):
    publish(bus, "a1", "a2")
    queue.receive("w", limit=1)
    assert queue.receive("w") == []
    bus.tick(31)
    assert queue.drain("w") == ["a1", "a2"]


def test_a_redriven_copy_that_dies_again_frees_its_key_when_discarded(bus, queue):
    publish(bus, "a1")
    queue.nack(queue.receive(), dead=True)
    queue.seek("now")
    queue.post("redrive")
    queue.nack(queue.receive(), dead=True)
    publish(bus, "a2")
    queue.post("discard")
    assert queue.drain() == ["a2"]


def test_pruning_dead_letters_frees_their_keys(bus, queue):
    publish(bus, "a1", "a2")
    queue.nack(queue.receive(limit=1), dead=True)
    bus.tick(60)
    bus.call("POST", "/v1/prune", {"store": "!dead", "before": "1s"})
    assert queue.drain() == ["a2"]
