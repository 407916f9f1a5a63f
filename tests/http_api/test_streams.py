import json
import time

import pytest
import requests

from bus_core import wire
from tests.harness import wait_until

EVENTS = {"Accept": wire.EVENTS}


def parse(chunks):
    """Each event's fields. A heartbeat has an id and no data."""
    pending = b""
    for chunk in chunks:
        *blocks, pending = (pending + chunk).split(b"\n\n")
        for block in blocks:
            yield dict(line.split(": ", 1) for line in block.decode().split("\n"))


def follow(bus, last_id=None, **query):
    headers = EVENTS | ({"Last-Event-ID": last_id} if last_id else {})
    return parse(bus.http.get("/v1/messages", query_string=query, headers=headers).response)


def texts(events):
    return [json.loads(e["data"])["text"] for e in events if "data" in e and "event" not in e]


@pytest.mark.parametrize("limit", [1, 2, 1000])
@pytest.mark.parametrize("start", ["earliest", "last:1", "last:2", "seq:3"])
def test_a_stream_resumes_after_any_event_with_the_rest(bus, start, limit):
    bus.batch([{"topic": topic, "text": f"{n}\n\ndata: x"} for n, topic in enumerate("aabcbbcc")])
    query = {"from": start, "limit": limit, "until": "seq:12"}
    expected = bus.texts(start=start)
    stream = follow(bus, **query)
    opening = next(stream)
    bus.batch([{"topic": "a", "text": text} for text in "xyz"])
    events = [opening, *stream]
    assert texts(events) == [*expected, *"xyz"]
    assert events[-1]["event"] == "end"
    bus.restart()
    for index, event in enumerate(events[:-1]):
        assert texts(follow(bus, event["id"], **query)) == texts(events[index + 1 :])
    again = bus.http.get(
        "/v1/messages?until=seq:12", headers=EVENTS | {"Last-Event-ID": event["id"]}
    )
    assert again.status_code == 204


def test_a_stream_from_now_misses_nothing_while_it_is_away(bus):
    bus.publish("t", "old")
    opening = next(follow(bus, **{"from": "now"}))
    bus.publish("t", "new")
    assert texts(follow(bus, opening["id"], **{"from": "now", "until": "seq:3"})) == ["new"]


@pytest.mark.parametrize("reconnect", [False, True])
def test_a_gap_is_an_event_and_comes_once(bus, reconnect):
    bus.batch([{"topic": "t", "key": text, "text": text} for text in "abc"])
    query = {"limit": 1, "until": "seq:4"}
    stream = follow(bus, **query)
    _, first = next(stream), next(stream)
    bus.call("POST", "/v1/erase", {"topics": ["t"], "key": "b"})
    rest = list(follow(bus, first["id"], **query) if reconnect else stream)
    assert [event.get("event") for event in rest] == ["gap", None, "end"]
    assert texts(rest) == ["c"]
    assert "gap" not in [event.get("event") for event in follow(bus, rest[0]["id"], **query)]


def test_a_wrong_start_is_an_error_but_a_stopping_server_asks_to_come_back(bus):
    assert bus.http.get("/v1/messages", headers=EVENTS | {"Last-Event-ID": "7"}).status_code == 400
    bus.core.stop()
    [event] = follow(bus)
    assert (event["retry"], json.loads(event["data"])["code"]) == ("1000", "shutting_down")
    assert bus.http.get("/v1/messages").status_code == 503


def test_streams_beat_give_back_their_place_and_end_at_sigterm(start_server):
    server = start_server("--max-waiters", "1")

    def connect():
        return requests.get(f"{server.url}/v1/messages", headers=EVENTS, stream=True, timeout=30)

    def waiters():
        return requests.get(f"{server.url}/v1/status").json()["waiters"]

    with connect() as first:
        beats = parse(first.iter_content(None))
        assert [next(beats)[""] for _ in range(3)] == ["heartbeat"] * 3
        assert "too_many_waiters" in connect().text
    wait_until(lambda: waiters() == 0)
    with connect() as second:
        wait_until(lambda: waiters() == 1)
        began = time.monotonic()
        assert server.stop() == 0
        assert "problem" not in second.text  # A stream that was cut would raise here.
        assert time.monotonic() - began < 8  # Granian kills the worker after 10 seconds.
