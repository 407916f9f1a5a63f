import json

import gevent
import pytest

from bus_core import wire
from bus_core.patterns import Patterns
from tests.harness import is_running
from tests.query.asking import SLOW, ask, children, column, rows, start


def test_a_result_says_whether_it_was_cut(open_bus):
    bus = open_bus(sql_max_rows=3)
    for query, more, count, truncated in (
        ("FROM range(3)", {}, 3, False),
        ("FROM range(4)", {}, 3, True),
        ("FROM range(10000000000)", {"max_rows": 99}, 3, True),
        ("FROM range(3)", {"max_rows": 2}, 2, True),
    ):
        answer = ask(bus, query, **more)
        assert (len(answer["rows"]), answer["truncated"]) == (count, truncated)
    response = bus.http.post(
        "/v1/sql", json={"sql": "FROM range(4)"}, headers={"Accept": "text/csv"}
    )
    assert response.headers["Bus-Truncated"] == "true"


def test_memory_is_limited_and_the_next_query_runs(open_bus):
    bus = open_bus(sql_memory="64MiB")
    wide = ask(bus, "SELECT repeat('x', 1000) || i FROM range(50000) t(i)")
    assert wide["truncated"]
    assert 8000 < len(wide["rows"]) < 8400
    for query in (
        "SELECT count(DISTINCT i::VARCHAR) FROM range(100000000) t(i)",
        "SELECT length(repeat('x', 1000000000) || random())",
    ):
        assert "sql_memory" in ask(bus, query, 400)["detail"]
    assert rows(bus, "SELECT 1") == [[1]]


def test_large_messages_among_small_ones_give_a_cut_result(open_bus):
    bus = open_bus(sql_memory="512MiB", sql_timeout="3min")
    bus.batch(
        [{"topic": "a.other", "text": ""}] + [{"topic": "a", "data": n} for n in range(29_999)]
    )
    for _ in range(40):
        bus.publish("a", b'"%s"' % (b"x" * ((16 << 20) - 2)))
    for query in ("FROM messages", "FROM messages WHERE seq > 30030 LIMIT 99"):
        answer = ask(bus, query)
        seqs = [row[0] for row in answer["rows"]]
        assert (answer["truncated"], len(answer["rows"][-1][-1])) == (True, (16 << 20) - 2)
        assert seqs == list(range(seqs[0], seqs[-1] + 1))
    bus.rotate()
    query = "SELECT seq, data FROM messages"
    limited = bus.core.sql.run(query, visible=Patterns.parse(["a"]), form=wire.JSON)
    seqs = [row[0] for row in json.loads(limited.body)["rows"]]
    assert (limited.truncated, seqs[:30_000]) == (True, list(range(2, 30_002)))
    whole = "SELECT count(*), sum(length(data::VARCHAR) = size) FROM messages WHERE size > 0"
    assert rows(bus, whole) == [[30_039, 30_039]]


def test_a_query_holds_up_an_erasure_no_longer_than_its_time_limit(open_bus):
    bus = open_bus(sql_timeout="3s")
    bus.batch([{"topic": "a", "key": key, "text": ""} for key in ("stays", "goes")])
    bus.rotate()
    running = start(bus)
    [child] = children(bus)
    assert bus.call("POST", "/v1/erase", {"key": "goes"})["count"] == 1
    assert "sql_timeout" in running.get()["detail"]
    assert not is_running(child)
    assert column(bus, "SELECT key FROM messages") == ["stays"]


def test_overlapping_queries_do_not_keep_an_erasure_waiting(bus):
    def keep_asking():
        while not erased:
            ask(bus, "SELECT sleep_ms(500) FROM messages LIMIT 1")

    bus.batch([{"topic": "a", "key": key, "text": ""} for key in ("stays", "goes")])
    bus.rotate()
    erased = None
    asking = [gevent.spawn_later(delay, keep_asking) for delay in (0, 0.25)]
    gevent.sleep(1.5)
    with gevent.Timeout(30):
        erased = bus.call("POST", "/v1/erase", {"key": "goes"})
    gevent.joinall(asking, raise_error=True)
    assert erased["count"] == 1


def test_publishing_rotation_and_another_query_go_on_beside_a_query(bus):
    stores = [{"topic": f"t{number}", "text": ""} for number in range(35)]
    bus.batch(stores)
    bus.tick(61)
    running = start(bus, status=503)
    bus.batch(stores)
    assert sum(file["count"] for file in bus.rotate()) == 70
    assert column(bus, "SELECT count(*) FROM messages") == [70]
    assert not running.ready()
    bus.core.stop()
    assert running.get()["code"] == "shutting_down"


def test_more_queries_than_workers_take_turns(bus):
    asking = [gevent.spawn(column, bus, f"SELECT {number}") for number in range(6)]
    assert [each.get() for each in asking] == [[number] for number in range(6)]
    assert len(children(bus)) == 2


@pytest.mark.parametrize("busy", [False, True])
def test_a_child_that_dies_is_replaced(bus, busy):
    bus.publish("a")
    bus.rotate()
    running = start(bus, SLOW, 500) if busy else ask(bus, "SELECT 1")
    [child] = children(bus)
    child.kill()
    if busy:
        assert running.get()["code"] == "internal_error"
    while is_running(child):
        gevent.sleep(0.01)
    assert column(bus, "SELECT count(*) FROM messages") == [1]
