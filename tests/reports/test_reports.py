import io
import threading

import gevent
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bus_core import disk

DAY = "2027-01-02"
LIMITED = [{"name": "a", "topics": ["a"], "max_messages": 2, "when_full": "drop_oldest"}]


def parquet(*values):
    sink = io.BytesIO()
    pq.write_table(pa.table({"n": values}), sink)
    return sink.getvalue()


def put(bus, *values, name="traffic", day=DAY, status=200, **query):
    return bus.call("PUT", f"/v1/reports/{name}/{day}", parquet(*values), status, **query)


def get(bus, name="traffic"):
    with bus.http.get(f"/v1/reports/{name}/{DAY}") as response:
        return pq.read_table(pa.BufferReader(response.data))["n"].to_pylist()


def listed(bus):
    return bus.call("GET", "/v1/reports")["reports"]


def states(bus):
    return {(report["name"], report["day"]): report["state"] for report in listed(bus)}


def state(bus):
    return states(bus)["traffic", DAY]


def declare(bus, *rollups, status=200):
    bus.call("PUT", "/v1/rollups", {"rollups": rollups}, status)


def seal(bus, *topics):
    for topic in topics:
        bus.publish(topic, key=topic)
    bus.rotate()


def test_a_day_is_pending_from_each_seal_until_its_report_is_made(bus):
    bus.publish("a")
    assert states(bus) == {}
    bus.rotate()
    assert state(bus) == "pending"
    assert put(bus, 1, 2)["rows"] == 2
    bus.crash()
    assert (state(bus), get(bus)) == ("done", [1, 2])
    seal(bus, "a")
    assert (state(bus), get(bus)) == ("pending", [1, 2])


def test_new_code_makes_a_report_pending(bus):
    seal(bus, "a")
    declare(bus, {"name": "traffic", "code": "1"})
    put(bus, 1, code="1")
    declare(bus, {"name": "traffic", "code": "2"})
    bus.restart()
    assert state(bus) == "pending"
    assert put(bus, 1, code="1")["state"] == "pending"
    assert put(bus, 1, code="2")["state"] == "done"


def test_other_topics_make_a_report_pending_even_with_the_same_code_and_files(bus):
    seal(bus, "shop.a", "shop.b")
    put(bus, 2)
    declare(bus, {"name": "traffic", "topics": ["shop.a"]})
    assert state(bus) == "pending"


def test_an_erasure_marks_the_reports_that_read_its_topic_whatever_is_declared_now(bus):
    declare(bus, {"name": "traffic"}, {"name": "mine", "topics": ["a"]})
    seal(bus, "a", "b")
    put(bus, 2)
    put(bus, 1, name="mine")
    declare(bus, {"name": "traffic", "topics": ["a"]})
    bus.call("POST", "/v1/erase", {"key": "b"})
    assert {each["name"]: each["erased"] for each in listed(bus)} == {
        "mine": False,
        "traffic": True,
    }


def test_an_erasure_marks_a_report_that_is_being_written(bus, monkeypatch):
    def write_late(*arguments, write=disk.write):
        writing.set()
        assert erased.wait(30)
        write(*arguments)

    seal(bus, "a", "b")
    writing, erased = threading.Event(), threading.Event()
    monkeypatch.setattr(disk, "write", write_late)
    putting = gevent.spawn(put, bus, 2)
    while not writing.is_set():
        gevent.sleep(0.01)
    bus.call("POST", "/v1/erase", {"key": "b"})
    erased.set()
    assert putting.get()["erased"]


def test_a_rollup_is_pending_only_for_files_of_its_topics(bus):
    declare(bus, {"name": "mine", "topics": ["a"]})
    seal(bus, "b")
    assert states(bus) == {}
    seal(bus, "a")
    put(bus, 1, name="mine")
    seal(bus, "b")
    assert states(bus) == {("mine", DAY): "done"}


def test_a_file_sealed_while_the_rollup_ran_leaves_the_day_pending(bus):
    seal(bus, "a")
    [before] = listed(bus)
    seal(bus, "a")
    assert put(bus, 1, inputs=before["inputs"])["state"] == "pending"


@pytest.mark.parametrize("topics", [["a"], ["*"]])
def test_erasing_makes_a_report_pending(bus, topics):
    seal(bus, "a", "b")
    put(bus, 1)
    bus.call("POST", "/v1/erase", {"topics": topics})
    assert state(bus) == "pending"
    assert put(bus, 0)["state"] == "done"


@pytest.mark.parametrize("steps", [("erase", "prune"), ("prune", "erase")])
def test_on_a_thinned_day_erasing_makes_a_report_pending_and_only_force_replaces_it(bus, steps):
    declare(bus, {"name": "traffic"}, {"name": "other", "topics": ["a", "c"]})
    seal(bus, "a", "b", "c")
    put(bus, 3)
    put(bus, 2, name="other")
    bus.tick(10)
    requests = {"erase": {"key": "b"}, "prune": {"store": "a", "before": "1s"}}
    for step in steps:
        bus.call("POST", f"/v1/{step}", requests[step])
    bus.crash()
    assert [(each["state"], each["erased"]) for each in listed(bus)] == [
        ("done", False),
        ("pending", True),
    ]
    put(bus, 1, status=409)
    made = put(bus, 1, force="true")
    assert (made["state"], made["erased"]) == ("partial", False)
    bus.call("POST", "/v1/erase", {"key": "c"})
    assert state(bus) == "pending"
    assert put(bus, 0)["state"] == "partial"


def test_a_report_outlives_retention_and_yields_to_a_partial_one_only_by_force(open_bus):
    bus = open_bus(retention="1d")
    seal(bus, "a")
    put(bus, 1)
    bus.tick(2 * 86400)
    declare(bus, {"name": "traffic", "code": "new"})
    assert (bus.files(), state(bus)) == ([], "done")
    assert put(bus, 0, status=409)["code"] == "conflict"
    assert get(bus) == [1]
    assert put(bus, 0, force="true")["state"] == "partial"
    assert get(bus) == [0]


def test_a_partial_report_is_not_pending_when_more_of_its_day_expires(open_bus):
    bus = open_bus(retention="1h")
    for _ in range(3):
        seal(bus, "a")
        bus.tick(1500)
    assert put(bus, 2)["state"] == "partial"
    bus.tick(1500)
    assert (len(bus.files()), state(bus)) == (1, "partial")


def test_a_report_made_before_the_day_was_over_is_not_kept_as_complete(open_bus):
    bus = open_bus(stores=LIMITED)
    seal(bus, "a")
    put(bus, 1)
    seal(bus, "a", "a")
    assert state(bus) == "pending"
    assert put(bus, 2)["state"] == "partial"


def test_thinning_other_topics_leaves_a_report_complete(open_bus):
    bus = open_bus(stores=LIMITED)
    declare(bus, {"name": "traffic"}, {"name": "mine", "topics": ["b"]})
    seal(bus, "a", "a", "a", "b")
    assert (put(bus, 1, name="mine")["state"], put(bus, 1)["state"]) == ("done", "partial")


def test_the_reports_of_a_removed_rollup_are_kept(bus):
    seal(bus, "a")
    put(bus, 1)
    declare(bus)
    seal(bus, "a")
    assert (state(bus), get(bus)) == ("done", [1])


@pytest.mark.parametrize("erased", [False, True])
def test_a_failed_write_keeps_the_old_report(bus, monkeypatch, erased):
    def fail(*_):
        raise OSError("no luck")

    seal(bus, "a")
    put(bus, 1)
    if erased:
        bus.call("POST", "/v1/erase", {"key": "a"})
    with monkeypatch.context() as patch:
        patch.setattr(disk, "replace", fail)
        put(bus, 2, status=503)
    assert get(bus) == [1]
    bus.crash()
    assert (state(bus), get(bus), listed(bus)[0]["erased"]) == ("pending", [1], erased)


def test_a_deleted_report_is_pending_again(bus):
    seal(bus, "a")
    put(bus, 1)
    bus.call("DELETE", f"/v1/reports/traffic/{DAY}", status=204)
    bus.call("GET", f"/v1/reports/traffic/{DAY}", status=404)
    assert state(bus) == "pending"


def test_a_report_whose_file_is_lost_is_reported_and_pending(bus):
    seal(bus, "a")
    put(bus, 1)
    (bus.root / "reports" / "traffic" / f"{DAY}.parquet").unlink()
    assert bus.call("GET", f"/v1/reports/traffic/{DAY}", status=500)["code"] == "file_damaged"
    assert state(bus) == "pending"
    assert put(bus, 1)["state"] == "done"


def test_bad_input_is_refused_and_changes_nothing(bus):
    put(bus, 1)
    whole = parquet(*range(100))
    for body in (b"", b"text", whole[:-5], whole[:4] + bytes(60) + whole[64:]):
        bus.call("PUT", f"/v1/reports/traffic/{DAY}", body, 400)
    for name in ("Traffic", "a.b", "a%0A", "a" * 64):
        put(bus, 2, name=name, status=400)
    put(bus, 2, day="2027-02-30", status=400)
    for rollup in ({"name": "a\n"}, *({"name": "a", "topics": [t]} for t in ("re:(", "!*"))):
        declare(bus, rollup, status=400)
    assert (get(bus), list(states(bus))) == ([1], [("traffic", DAY)])
