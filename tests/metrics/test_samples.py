import gevent
from prometheus_client.parser import text_string_to_metric_families

from bus_core.log.commit import Publish
from bus_core.message import Draft


def scraped(bus):
    families = text_string_to_metric_families(bus.http.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_a_sample_has_rates_lag_and_backlog(bus):
    bus.call("PUT", "/v1/subscriptions/billing", {"topics": ["orders"]})
    bus.batch([{"topic": "orders", "text": "12345"}] * 30)
    bus.page(limit=10)
    bus.call("POST", "/v1/subscriptions/billing/receive", limit=5)
    bus.clock.advance(10)
    [sample] = bus.call("GET", "/v1/metrics")["samples"]
    assert sample.pop("free_disk") > 0
    assert sample == {
        "time": "2027-01-02T12:00:10.000000000Z",
        "published_per_second": 3,
        "published_bytes_per_second": 15,
        "read_per_second": 1.5,
        "requests": 1,
        "waiters": 0,
        "backlog": 30,
        "file_bytes": 0,
        "lag": {"billing": 30},
        "lag_seconds": {"billing": 10},
    }
    bus.tick(60)
    later = bus.core.metrics.history(5)
    assert [(s.published_per_second, s.backlog) for s in later] == [(0, 0)]
    assert later[0].file_bytes == bus.status()["file_bytes"] > 0


def test_the_history_holds_an_hour_however_often_it_is_asked(bus):
    for _ in range(100):
        bus.clock.advance(60)
        bus.core.metrics.history(1)
        bus.core.metrics.history(1)
    assert len(bus.core.metrics.history(86_400)) == 61
    assert len(bus.call("GET", "/v1/metrics", last="2min")["samples"]) == 3


def test_the_servers_messages_are_not_counted_even_in_a_commit_with_users(bus):
    drafts = [Draft("!system/metrics", payload=b"1234"), Draft("a", payload=b"12")]
    gevent.joinall([gevent.spawn(bus.core.log.publish, Publish(draft)) for draft in drafts])
    assert len(bus.core.log.journal.tail.blocks) == 1
    metrics = scraped(bus)
    assert metrics["bus_published_messages_total",] == metrics["bus_messages",] == 1
    assert metrics["bus_published_bytes_total",] == 2


def test_an_idle_bus_stops_publishing_samples(bus):
    def after(seconds):
        bus.tick(seconds)
        bus.core.metrics.publish()
        return bus.status()["last_seq"]

    assert [after(5), after(5), after(100)] == [1, 1, 1]
    bus.publish("a")
    assert [after(5), after(5), after(5), after(60), after(100)] == [3, 4, 4, 5, 5]
    rates = [m["data"]["published_per_second"] for m in bus.read(topic="!system/metrics")]
    assert rates == [0, 0.2, 0, 0]


def test_samples_are_kept_for_a_day_and_out_of_users_sight(bus):
    bus.core.metrics.publish()
    bus.tick(86_000)
    assert (bus.read(), bus.files(), bus.topics(), bus.rotate()) == ([], [], {}, [])
    assert len(bus.read(topic="!system/metrics")) == 1
    bus.tick(401)
    assert bus.read(topic="!system/metrics") == []


def test_prometheus_shows_the_log_subscriptions_and_requests(bus):
    name = 'say "hi"'
    bus.call("PUT", f"/v1/subscriptions/{name}", {})
    bus.publish("a", "x")
    bus.rotate()
    bus.publish("a", "x")
    bus.clock.advance(7)
    metrics = scraped(bus)
    assert metrics["bus_files", "sealed"] == metrics["bus_backlog_messages",] == 1
    assert metrics["bus_backlog_seconds",] == metrics["bus_subscription_lag_seconds", name] == 7
    assert metrics["bus_subscription_lag_messages", name] == 2
    assert metrics["bus_http_requests_total", "POST /v1/topics", "200"] == 2
    assert metrics["bus_http_request_duration_seconds_count", "POST /v1/topics"] == 2


def test_callers_cannot_make_up_labels(bus):
    def series_after(numbers):
        for number in numbers:
            bus.call("POST", f"/v1/topics/topic{number}", "x")
            bus.call("GET", f"/v1/subscriptions/name{number}", status=404)
            bus.http.get(f"/path{number}")
            bus.http.open("/healthz", method=f"METHOD{number}")
        scraped(bus)
        return scraped(bus).keys()

    assert series_after([0]) == series_after(range(1, 5))


def test_a_damaged_file_does_not_silence_the_metrics(bus):
    bus.publish("a", tag="kind:x")
    [file] = bus.rotate()
    bus.call("PUT", "/v1/subscriptions/s", {"tags": {"kind": "x"}})
    bus.restart()
    (bus.root / file["path"]).unlink()
    bus.page(status=500)
    metrics = scraped(bus)
    assert metrics["bus_files", "damaged"] == 1
    assert metrics["bus_notices",] >= 1
