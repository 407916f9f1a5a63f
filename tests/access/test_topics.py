"""A token's patterns hold on every way to a message."""

from datetime import date

import gevent
import pytest

from bus_core import disk, wire
from bus_core.query.report_tables import ReportTables
from tests.reports.test_reports import declare, listed, parquet, put

SUBSCRIPTIONS = "/v1/subscriptions"
REPORT = "/v1/reports/r/2027-01-02"
NARROW, WIDE = {"name": "r", "topics": ["pub.*"]}, {"name": "r"}
STORES = [{"name": "mixed", "topics": ["pub.mixed", "secret.mixed"]}]


def kill_all(bus, name):
    got = bus.call("POST", f"{SUBSCRIPTIONS}/{name}/receive")["messages"]
    body = {"receipts": [message["receipt"] for message in got], "dead": True}
    bus.call("POST", f"{SUBSCRIPTIONS}/{name}/nack", body)
    bus.tick(2)


def put_report(bus, name):
    put(bus, 1, name=name, code="1")


@pytest.fixture
def bus(open_bus):
    """Secret messages lie in their own file, a shared file, the journal and dead letters."""
    bus = open_bus(stores=STORES)
    for topic in ("pub.a", "secret.a", "pub.mixed", "secret.mixed"):
        bus.publish(topic, topic, id="first")
    bus.rotate()
    bus.publish("secret.a", "secret.new")
    bus.publish("pub.a", "pub.new")
    bus.call("PUT", f"{SUBSCRIPTIONS}/secret-work", {"topics": ["secret.*"]})
    kill_all(bus, "secret-work")
    return bus


PUBLIC = ["pub.a", "pub.mixed", "pub.new"]


def test_a_wildcard_gives_what_the_token_may_read_and_a_forbidden_name_is_refused(holder):
    reader = holder("read:pub.*", "publish", "sql")
    for query in ({}, {"topic": "re:.*"}, {"topic": ["*", "!*"]}, {"from": "last:9"}):
        assert reader.texts(**query) == PUBLIC
    for pattern in ("secret.*", "!dead/*", "!redriven/*", "!system/*"):
        assert reader.texts(topic=pattern) == []
    for name in ("secret.a", "secret.none", "!dead/secret-work"):
        reader.get("/v1/messages", 403, topic=name)
        reader.get("/v1/topics", 403, topic=name)
    found = reader.get("/v1/topics", topic=["*", "!*"])
    assert ([t["topic"] for t in found["topics"]], found["total"]) == (PUBLIC[:2], 2)


def test_events_and_downloads_by_seq_hold_only_what_the_token_may_read(holder):
    reader = holder("read:pub.*")
    events = reader.send("GET", "/v1/messages", None, {"Accept": wire.EVENTS}, until="seq:9").text
    assert (events.count('"text":"pub.'), "secret" in events) == (3, False)
    answers = [reader.send("GET", f"/v1/messages/{seq}") for seq in range(1, 12)]
    assert [answer.text for answer in answers if answer.status_code != 404] == PUBLIC


def test_the_servers_topics_take_a_grant_with_no_pattern_or_one_that_names_them(holder):
    counts = [
        len(holder(grant).texts(topic="!dead/*"))
        for grant in ("read:*", "pipeline", "read", "read:!dead/secret-work")
    ]
    assert counts == [0, 0, 3, 3]


def test_a_file_is_listed_if_it_has_a_readable_topic_and_given_if_it_has_no_other(bus, holder):
    ids = {file["store"]: file["id"] for file in bus.files(state="sealed")}
    reader = holder("read:pub.*")
    assert {file["store"] for file in reader.get("/v1/files")["files"]} == {"pub", "mixed"}
    assert reader.get("/v1/files", topic="secret.*")["files"] == []
    answers = {store: reader.send("GET", f"/v1/files/{n}").status_code for store, n in ids.items()}
    assert answers == {"pub": 200, "mixed": 403, "secret": 403}


def test_sql_sees_the_topics_and_reports_of_its_own_patterns(bus, holder):
    rollups = [{"name": "own", "code": "1", "topics": ["pub.*"]}, {"name": "wide", "code": "1"}]
    bus.call("PUT", "/v1/rollups", {"rollups": rollups})
    for name in ("own", "wide"):
        put_report(bus, name)
    analyst, reader = holder("sql:pub.*", "read"), holder("read:pub.*")
    sql = "SELECT decode(payload) FROM (FROM messages UNION ALL FROM system_messages) ORDER BY seq"
    assert analyst.call("POST", "/v1/sql", {"sql": sql})["rows"] == [[text] for text in PUBLIC]
    analyst.call("POST", "/v1/sql", {"sql": "FROM reports.wide"}, 400)
    assert "wide" not in str(analyst.get("/v1/sql/tables"))
    assert [report["name"] for report in reader.get("/v1/reports")["reports"]] == ["own"]
    assert [rollup["name"] for rollup in reader.get("/v1/rollups")["rollups"]] == ["own"]
    reader.get("/v1/reports/own/2027-01-02")
    reader.get("/v1/reports/wide/2027-01-02", 404)


def test_status_answers_any_token_with_its_own_totals_and_metrics_need_all_topics(holder):
    reader, publisher = holder("read:pub.*"), holder("publish")
    seen = [each.get("/v1/status") for each in (publisher, reader, holder("read:*"))]
    assert [(s["messages"], s["topics"], bool(s["store_root"])) for s in seen] == [
        *((0, 0, False), (3, 2, False), (6, 4, True))
    ]
    scraper = holder("read:!system/metrics")
    for path in ("/metrics", "/v1/metrics"):
        reader.get(path, 403)
        scraper.get(path)


def test_a_forbidden_publish_stores_nothing_and_tells_nothing(holder):
    sender, reader = holder("publish:pub.*"), holder("read")
    before = reader.texts()
    refusals = [
        sender.call("POST", "/v1/topics/secret.a", "x", 403, **query)
        for query in ({}, {"id": "first"}, {"expect_topic_seq": 0}, {"split": "lines"})
    ]
    batch = [{"topic": "pub.a"}, {"topic": "secret.a", "id": "first"}]
    refusals.append(sender.call("POST", "/v1/messages", batch, 403))
    event = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "s", "ce-type": "secret.a"}
    refusals.append(sender.send("POST", "/v1/messages", "x", event).json)
    assert all(refusal == refusals[0] for refusal in refusals)
    assert reader.texts() == before


@pytest.mark.parametrize("name", ["p", "lasting:p"])
def test_two_tokens_with_one_producer_name_do_not_meet(holder, name):
    first, second = holder("publish"), holder("publish:pub.*")
    answers = [
        sender.call("POST", "/v1/messages", [{"topic": "pub.a"}], producer=name, batch=batch)
        for sender, batch in ((first, 7), (second, 1), (second, 7), (first, 7))
    ]
    assert len({answer["first_seq"] for answer in answers[:3]}) == 3
    assert answers[3] == answers[0]


@pytest.mark.parametrize(("name", "shared"), [("p", False), ("0123456789abcdef" * 2, True)])
def test_a_lasting_producer_outlasts_a_week_and_a_random_one_its_token(bus, holder, name, shared):
    def send(sender):
        query = {"producer": f"lasting:{name}", "batch": 1}
        return sender.call("POST", "/v1/messages", [{"topic": "pub.a"}], **query)

    answer = send(first := holder("publish"))
    bus.tick(8 * 86400)
    assert (send(first) == answer, send(holder("publish")) == answer) == (True, shared)


def test_a_subscription_is_open_only_to_a_token_that_may_consume_all_it_can_match(holder):
    worker = holder("consume:pub.*")
    for topics in (["*"], ["pub*"], ["pub.a", "secret.a"], ["!dead/*"], ["!redriven/*"]):
        worker.call("PUT", f"{SUBSCRIPTIONS}/own", {"topics": topics}, 403)
    worker.call("PUT", f"{SUBSCRIPTIONS}/own", {"topics": ["pub.*"]})
    assert worker.texts(f"{SUBSCRIPTIONS}/own/receive", "POST") == PUBLIC
    assert [each["name"] for each in worker.get(SUBSCRIPTIONS)["subscriptions"]] == ["own"]
    receipts = {"receipts": []}
    for method, path, body in (
        *(("GET", "", None), ("DELETE", "", None), ("PUT", "", {"topics": ["pub.*"]})),
        *(("GET", "/peek", None), ("POST", "/seek", {"from": "now"})),
        *(("POST", verb, None) for verb in ("/receive", "/redrive", "/discard")),
        *(("POST", verb, receipts) for verb in ("/ack", "/nack", "/extend")),
    ):
        worker.call(method, f"{SUBSCRIPTIONS}/secret-work{path}", body, 403)


def test_dead_letters_do_not_pass_to_a_token_that_reuses_their_subscriptions_name(bus, holder):
    bus.call("DELETE", f"{SUBSCRIPTIONS}/secret-work")
    holder("consume:pub.*").call("PUT", f"{SUBSCRIPTIONS}/secret-work", {"topics": ["pub.*"]}, 403)


def test_a_narrowed_subscription_hands_over_no_letter_from_its_wider_past(bus, holder):
    path = f"{SUBSCRIPTIONS}/secret-work"
    bus.call("PUT", path, {"topics": ["pub.*"]})
    worker, admin = holder("consume:pub.*"), holder("admin")
    worker.call("POST", f"{path}/redrive", None, 403)
    worker.call("POST", f"{path}/discard", None, 403)
    admin.call("POST", f"{path}/redrive")
    worker.get(f"{path}/peek", 403)
    worker.call("POST", f"{path}/receive", None, 403)
    assert "secret.new" in admin.texts(f"{path}/receive", "POST")


def test_an_admin_of_some_topics_erases_those_alone_and_takes_no_backup(holder):
    admin = holder("admin:pub.*")
    admin.call("DELETE", "/v1/topics/secret.a", None, 403)
    for body in ({"topics": ["*"]}, {"key": "k"}):
        admin.call("POST", "/v1/erase", body, 403)
    for path in ("/v1/snapshots", "/v1/prune", "/v1/rotate"):
        admin.call("POST", path, None, 403)
    assert admin.call("DELETE", "/v1/topics/pub.a")["count"] == 2


@pytest.mark.parametrize("codes", [("1", "2"), ("1", "1"), (None, None)])
def test_narrowing_a_rollup_does_not_show_what_it_made_from_other_topics(bus, holder, codes):
    bus.call("PUT", "/v1/rollups", {"rollups": [{"name": "r", "code": codes[0]}]})
    put(bus, 1, name="r")
    narrowed = {"name": "r", "code": codes[1], "topics": ["pub.*"]}
    bus.call("PUT", "/v1/rollups", {"rollups": [narrowed]})
    bus.crash()
    limited = holder("read:pub.*", "sql:pub.*")
    limited.get("/v1/reports/r/2027-01-02", 404)
    limited.call("POST", "/v1/sql", {"sql": "FROM reports.r"}, 400)
    [day] = limited.get("/v1/reports")["reports"]
    assert (day["state"], day["rows"], day["made_time"]) == ("pending", None, None)


def test_a_run_that_began_before_its_rollup_was_narrowed_stays_hidden(bus, holder):
    bus.call("POST", "/v1/erase", {"topics": ["secret.a"]})  # Both now read the same files.
    declare(bus, WIDE)
    [planned] = listed(bus)
    declare(bus, NARROW)
    assert put(bus, 1, name="r", inputs=planned["inputs"])["state"] == "pending"
    holder("read:pub.*").get(REPORT, 404)


def test_a_limited_token_sees_the_days_to_make_and_keeps_the_reports_of_its_topics(bus, holder):
    declare(bus, NARROW, {"name": "wide"})
    bus.http.environ_base["HTTP_AUTHORIZATION"] = holder("pipeline").headers["Authorization"]
    reader = holder("read:pub.*")

    def seen():
        return [(each["name"], each["state"]) for each in reader.get("/v1/reports")["reports"]]

    assert seen() == [("r", "pending")]
    put(bus, 1, name="r")
    assert seen() == [("r", "done")]
    for rollups in ([NARROW | {"code": "new"}], [WIDE], []):
        declare(bus, *rollups)
        assert seen() == [("r", "pending" if rollups else "done")]
        reader.get(REPORT)


def test_a_wider_report_is_hidden_if_a_crash_leaves_it_under_the_old_record(
    bus, holder, monkeypatch
):
    def write_and_fail(*arguments, write=disk.write):
        write(*arguments)
        raise OSError("no luck")

    declare(bus, NARROW)
    put(bus, 1, name="r")
    declare(bus, WIDE)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "write", write_and_fail)
        put(bus, 2, name="r", status=503)
    bus.crash()
    holder("read:pub.*").get(REPORT, 404)


def test_a_wider_report_is_hidden_from_a_download_that_waited_for_it(bus, holder):
    declare(bus, NARROW)
    put(bus, 1, name="r")
    declare(bus, WIDE)
    reader, reports = holder("read:pub.*"), bus.core.reports
    with reports.lock:
        replacing = gevent.spawn(reports.put, "r", date(2027, 1, 2), parquet(2))
        while not reports.lock.linkcount():
            gevent.sleep(0.01)
        downloading = gevent.spawn(reader.get, REPORT, 404)
        while reports.lock.linkcount() < 2:
            gevent.sleep(0.01)
    gevent.joinall([replacing, downloading], raise_error=True)


def test_a_wider_report_is_hidden_from_a_query_that_was_running(bus, holder, monkeypatch):
    def replace_after(*arguments, verify=ReportTables.verify):
        verify(*arguments)
        bus.core.reports.put("r", date(2027, 1, 2), parquet(2))

    declare(bus, NARROW)
    put(bus, 1, name="r")
    declare(bus, WIDE)
    monkeypatch.setattr(ReportTables, "verify", replace_after)
    refusal = holder("sql:pub.*").call("POST", "/v1/sql", {"sql": "FROM reports.r"}, 400)
    assert "There is no report" in refusal["detail"]
