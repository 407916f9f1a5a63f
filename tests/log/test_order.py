"""One order, whatever the clock, the stores and the cursor do."""

import shutil
from contextlib import closing

import gevent
import pytest

from bus_core.log import archiver, windows
from tests.harness import LocalBus


def numbered(count, topic="t", first=0):
    return [{"topic": topic, "text": str(n)} for n in range(first, first + count)]


def test_a_frozen_clock_loses_nothing_between_pages(bus):
    for n in range(100):
        bus.publish("t", str(n))
    assert bus.texts(limit=1) == [str(n) for n in range(100)]


def test_a_poll_from_now_that_timed_out_misses_nothing(bus):
    bus.publish("t", "old")
    page = bus.page(start="now", wait="20ms")
    assert page["messages"] == []
    bus.publish("t", "new")
    assert bus.texts(start=page["cursor"]) == ["new"]


def test_a_publish_wakes_only_the_polls_that_it_concerns(bus):
    patterns = ["a.x", "a.*", "*.x", "re:a[.](x|y)", "b.*", "a.y"]
    polls = [gevent.spawn(bus.page, topic=pattern, start="now", wait=30) for pattern in patterns]
    gevent.idle()
    assert bus.status()["waiters"] == 6
    bus.publish("a.x", "hello")
    gevent.joinall(polls[:4])
    assert [poll.value["messages"][0]["text"] for poll in polls[:4]] == ["hello"] * 4
    assert bus.status()["waiters"] == 2
    gevent.killall(polls)


def test_a_poll_with_a_tag_filter_outwaits_other_tags(bus):
    poll = gevent.spawn(bus.page, tag="k:yes", start="now", wait=30)
    gevent.idle()
    bus.publish("t", "no", tag="k:no")
    bus.publish("t", "yes", tag="k:yes")
    assert [message["text"] for message in poll.get()["messages"]] == ["yes"]


def test_a_poll_past_max_waiters_is_told_to_retry(open_bus):
    bus = open_bus(max_waiters=1)
    poll = gevent.spawn(bus.page, wait=30)
    gevent.idle()
    assert bus.page(wait=30, status=429)["code"] == "too_many_waiters"
    poll.kill()


def test_a_slow_store_beside_a_fast_one_keeps_one_order(open_bus, monkeypatch):
    monkeypatch.setattr(archiver, "PRESSURE_BYTES", 100_000)
    monkeypatch.setattr(windows, "WINDOW_ROWS", 150)
    bus = open_bus(max_file_size="64KiB")
    sent, seen, cursor = 0, [], "earliest"
    for _ in range(12):
        bus.batch(numbered(1, "slow", sent) + numbered(499, "fast", sent + 1))
        sent += 500
        bus.tick()
        bus.core.log.journal.tail.release(bus.core.log.archiver.archived_seq, keep_bytes=0)
        page = bus.page(start=cursor, limit=300)
        seen, cursor = seen + page["messages"], page["cursor"]
    assert {file["store"] for file in bus.files()} == {"slow", "fast"}
    seen += bus.read(start=cursor, limit=300)
    assert [int(message["text"]) for message in seen] == list(range(sent))


def test_many_small_files_are_read_in_one_order_up_to_a_damaged_one(tmp_path, clock):
    settings = {"stores": [{"name": "{topic}", "topics": ["*"]}]}
    with closing(LocalBus(tmp_path / "b[u]s", clock, **settings)) as bus:
        for first in (0, 60):
            rows = range(first, first + 60)
            bus.batch([{"topic": f"t{n % 30}", "text": str(n), "key": str(n % 7)} for n in rows])
        bus.rotate()
        shutil.copytree(bus.root, tmp_path / "bus")  # The root's name, read as a glob.
        for path in tmp_path.glob("bus/stores/*/*"):
            path.write_bytes(b"")
        bus.restart()
        assert bus.texts(limit=50) == [str(n) for n in range(120)]
        assert bus.texts(key="3") == [str(n) for n in range(3, 120, 7)]
        assert bus.texts(topic="t2?") == [str(n) for n in range(120) if n % 30 >= 20]
        bus.restart()
        [broken] = bus.root.glob("stores/t20/*")
        broken.write_bytes(b"")
        page = bus.page()
        assert [message["text"] for message in page["messages"]] == [str(n) for n in range(20)]
        assert "t20" in bus.page(500, start=page["cursor"])["detail"]


def test_a_clock_that_steps_back_over_midnight_disturbs_neither_order_nor_days(bus, clock):
    clock.advance(12 * 3600 - 60)
    bus.publish("t", "before midnight")
    clock.advance(120)
    bus.publish("t", "after midnight")
    assert [file["day"] for file in bus.rotate(day="finished")] == ["2027-01-02"]
    clock.jump(-3600)
    bus.publish("t", "stepped back")
    bus.crash()
    bus.publish("t", "restarted")
    bus.rotate()
    messages = bus.read()
    assert [m["seq"] for m in messages] == [1, 2, 3, 4]
    assert [m["receive_time"] for m in messages] == sorted(m["receive_time"] for m in messages)
    assert [(f["day"], f["count"]) for f in bus.files()] == [("2027-01-02", 1), ("2027-01-03", 3)]


def test_no_message_falls_into_a_day_that_was_closed_while_empty(bus, clock):
    clock.advance(12 * 3600 + 5)
    bus.rotate(day="2027-01-02")
    clock.jump(-3600)
    bus.crash()
    bus.publish("t")
    assert [file["day"] for file in bus.rotate()] == ["2027-01-03"]


def test_last_1_gives_each_topics_latest_once_and_then_goes_live(bus):
    topics = [f"d.{n}" for n in range(5000)]
    for round_ in ("old", "latest"):
        bus.batch([{"topic": topic, "text": round_} for topic in topics])
    bus.rotate()
    page = bus.page(start="last:1", limit=700)
    seen = page["messages"]
    for n in range(3):
        bus.batch([{"topic": topic, "text": "live"} for topic in topics[n::3]])
        bus.restart()
        page = bus.page(start=page["cursor"], limit=700)
        seen += page["messages"]
    seen += bus.read(start=page["cursor"], limit=3000)
    assert [(m["topic"], m["text"]) for m in seen[:5000]] == [(t, "latest") for t in topics]
    assert sorted((m["topic"], m["text"]) for m in seen[5000:]) == sorted(
        (t, "live") for t in topics
    )


@pytest.mark.parametrize("archived", [False, True])
def test_a_read_starts_and_ends_at_times(bus, clock, archived):
    for minute in range(5):
        bus.batch([{"topic": topic, "text": f"{topic}{minute}"} for topic in "ab"])
        clock.advance(60)
    if archived:
        bus.restart()
    assert bus.texts(start="2027-01-02T12:03:00Z") == ["a3", "b3", "a4", "b4"]
    assert bus.texts(start="2027-01-02T13:03:00.000000001+01:00", topic="b") == ["b4"]
    assert bus.texts(start="90s") == ["a4", "b4"]
    assert bus.texts(start="2027-01-02T12:01:00Z", until="2027-01-02T12:02:00Z") == ["a1", "b1"]
    assert bus.texts(start="seq:2", until="seq:4") == ["b0", "a1"]


@pytest.mark.parametrize("start", ["2027-01-02T12:01:30Z", "seq:3", "topic_seq:3"])
def test_a_start_that_lies_ahead_is_waited_for(bus, clock, start):
    seen = []
    for n in range(4):
        bus.publish("t", str(n))
        page = bus.page(topic="t", start=start)
        seen, start = seen + page["messages"], page["cursor"]
        clock.advance(60)
    assert [message["text"] for message in seen] == ["2", "3"]


def test_a_page_holds_one_message_however_large_and_otherwise_keeps_to_max_bytes(bus):
    bus.batch([{"topic": "t", "text": "x" * size} for size in (500, 40, 40, 40)])
    for _ in ("in memory", "in a file"):
        first = bus.page(max_bytes=100)
        second = bus.page(max_bytes=100, start=first["cursor"])
        assert [[m["size"] for m in page["messages"]] for page in (first, second)] == [
            [500],
            [40, 40],
        ]
        bus.restart()


def test_a_cursor_from_another_bus_is_refused(open_bus):
    one, other = open_bus(), open_bus()
    assert other.page(start=one.page()["cursor"], status=409)["code"] == "foreign_cursor"


@pytest.mark.parametrize(
    "start", ["c_AAAA", "30", "yesterday", "last:", "2027-01-02", "topic_seq:1"]
)
def test_a_start_that_means_nothing_is_refused(bus, start):
    assert bus.page(start=start, status=400)["code"] == "invalid_request"


def test_topics_are_listed_in_pages(bus):
    bus.batch([{"topic": topic, "text": "abc"} for topic in ("c", "a", "b.x", "b.y", "a")])
    first = bus.call("GET", "/v1/topics", limit=3)
    second = bus.call("GET", "/v1/topics", limit=3, after=first["next"])
    assert [row["topic"] for row in first["topics"] + second["topics"]] == ["a", "b.x", "b.y", "c"]
    assert (first["total"], "next" in second) == (4, False)
    assert first["topics"][0] | {"last_receive_time": None} == {
        "topic": "a",
        "store": "a",
        "count": 2,
        "bytes": 6,
        "last_topic_seq": 2,
        "last_receive_time": None,
    }
