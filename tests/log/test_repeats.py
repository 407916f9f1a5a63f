"""Retries, ids and expectations, alone and within one group commit."""

import gevent
import pytest

from bus_core.log import ids


def together(*calls):
    """They all wait for the same commit."""
    return [job.get() for job in [gevent.spawn(call) for call in calls]]


@pytest.mark.parametrize("between", ["rotate", "restart", "crash"])
def test_a_repeated_id_gets_the_originals_numbers(bus, between):
    bus.publish("t", "filler")
    first = bus.publish("t", "one", id="x")
    getattr(bus, between)()
    assert bus.publish("t", "two", id="x") == first | {"duplicate": True}
    assert not bus.publish("other", "three", id="x")["duplicate"]
    assert bus.texts() == ["filler", "one", "three"]


def test_an_id_is_free_again_after_the_window_and_leaves_the_state(bus):
    bus.publish("t", id="x")
    bus.tick(599)
    assert bus.publish("t", id="x")["duplicate"]
    bus.tick(2)
    assert not bus.publish("t", id="x")["duplicate"]
    bus.tick(60)
    bus.tick(601)
    assert bus.core.state.read("SELECT count(*) FROM ids").fetchall() == [(0,)]


def test_a_batch_of_nothing_but_duplicates_has_no_seqs(bus):
    batch = [{"topic": "t", "id": "a"}, {"topic": "t", "id": "a"}, {"topic": "t", "id": "b"}]
    first, again = bus.batch(batch), bus.batch(batch)
    assert (first["count"], first["duplicates"], first["last_seq"]) == (2, 1, 2)
    assert again.keys() == {"count", "duplicates", "receive_time"}
    assert (again["count"], again["duplicates"]) == (0, 3)


def test_the_same_id_twice_in_one_commit_is_stored_once(bus):
    answers = together(*[lambda: bus.publish("t", id="x")] * 3, lambda: bus.publish("t"))
    assert [(a["seq"], a["duplicate"]) for a in answers] == [
        (1, False),
        (1, True),
        (1, True),
        (2, False),
    ]


@pytest.mark.parametrize("between", ["rotate", "restart", "crash"])
def test_a_producers_retry_gets_the_first_answer(bus, clock, between):
    first = bus.batch([{"topic": "t"}] * 2, producer="p", batch=1)
    bus.batch([{"topic": "t"}], producer="p", batch=2)
    getattr(bus, between)()
    clock.advance(5)
    assert bus.batch([{"topic": "t"}] * 2, producer="p", batch=1) == first
    assert len(bus.read()) == 3


def test_a_retry_that_overtakes_its_original_is_stored_once(bus):
    first, second = together(*[lambda: bus.batch([{"topic": "t"}], producer="p", batch=1)] * 2)
    assert first == second
    assert len(bus.read()) == 1


def test_a_batch_number_that_is_too_old_is_refused_not_stored_again(bus):
    for number in range(1, 20):
        bus.batch([{"topic": "t"}], producer="p", batch=number)
    assert bus.batch([{"topic": "t"}], 409, producer="p", batch=1)["code"] == "stale_batch"


def test_only_one_of_those_who_expect_the_same_topic_seq_wins(bus):
    def attempt():
        return bus.http.post("/v1/topics/t?expect_topic_seq=0").status_code

    assert together(attempt, attempt, attempt) == [200, 409, 409]
    assert bus.publish("t", expect_topic_seq=1)["topic_seq"] == 2
    assert "is 2, not 1" in bus.publish("t", status=409, expect_topic_seq=1)["detail"]


def test_a_refused_publish_does_not_use_up_its_id(bus):
    refused, stored = together(
        lambda: bus.publish("t", status=409, id="x", expect_topic_seq=7),
        lambda: bus.publish("t", id="x"),
    )
    assert (refused["code"], stored["duplicate"]) == ("topic_seq_mismatch", False)


def test_one_publish_past_max_topics_fails_alone(open_bus):
    bus = open_bus(max_topics=2)
    refused, stored = together(
        lambda: bus.batch([{"topic": topic} for topic in "abc"], 400), lambda: bus.publish("d")
    )
    assert (refused["code"], stored["seq"], list(bus.topics())) == ("limit_reached", 1, ["d"])


def test_ids_are_found_in_every_generation_with_and_without_its_filter(bus, monkeypatch):
    monkeypatch.setattr(ids, "_MOST_FILTERS", 2)
    monkeypatch.setattr(ids, "GENERATION_IDS", 100)
    sent = []
    for round_ in range(4):
        sent += [{"topic": "t", "id": f"{round_}é{n}"} for n in range(150)]
        assert bus.batch([*sent, {"topic": "t"}])["count"] == 151
        bus.tick(60 * (round_ < 3))
    bus.crash()
    for _ in range(5):
        assert bus.batch(sent)["count"] == 0
        assert bus.publish("t", id="2é7")["seq"] == 2 * 151 + 8
        bus.tick()


@pytest.mark.parametrize(("topics", "numbers"), [(100, range(100, 200)), (4, range(10000, 14000))])
def test_short_ids_on_neighbouring_topics_are_told_apart_and_all_remembered(bus, topics, numbers):
    sent = [{"topic": f"t{topic}", "id": str(n)} for topic in range(topics) for n in numbers]
    assert bus.batch(sent)["count"] == len(sent)
    bus.tick(60)
    bus.restart()
    assert bus.batch(sent)["count"] == 0
