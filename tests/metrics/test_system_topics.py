import urllib.request

from tests.harness import wait_until


def told(bus, count):
    """The files that `!system/files` has told of, once there are this many."""
    page = bus.page(topic="!system/files", start=f"topic_seq:{count}", wait=30)
    assert page["messages"]
    return [message["data"] for message in bus.read(topic="!system/files")]


def test_each_sealed_file_is_told_once_even_if_a_crash_comes_between(bus):
    bus.batch([{"topic": topic, "text": ""} for topic in "ab"])
    first = bus.rotate()
    bus.crash()
    bus.core.start_system_topics()
    assert told(bus, 2) == first
    bus.clock.advance(86_400)
    bus.rotate()  # Seals the file of `!system/files` itself.
    bus.restart()
    bus.core.start_system_topics()
    bus.publish("a")
    second = bus.rotate()
    assert told(bus, 3) == first + second


def test_an_interval_of_0_publishes_no_samples(open_bus):
    bus = open_bus(metrics_interval=0)
    bus.core.start_system_topics()
    bus.publish("a")
    assert bus.page(topic="!system/metrics", wait=0.2)["messages"] == []
    assert bus.core.metrics.history(60)[-1].backlog == 1


def test_the_server_publishes_samples_and_counts_open_streams(start_server):
    server = start_server(config='metrics_interval = "100ms"')

    def samples():
        return [message.data for message in bus.read("!system/metrics", follow=False)]

    def in_progress():
        with urllib.request.urlopen(f"{server.url}/metrics") as answer:
            lines = answer.read().decode().splitlines()
        return [line.split()[1] for line in lines if line.startswith("bus_http_requests_in_p")]

    with server.client() as bus:
        events = urllib.request.Request(
            f"{server.url}/v1/messages", headers={"Accept": "text/event-stream"}
        )
        with urllib.request.urlopen(events):
            bus.publish("a", b"x")
            wait_until(lambda: any(s["waiters"] == s["backlog"] == 1 for s in samples()))
            wait_until(lambda: in_progress() == ["2.0"])
        wait_until(lambda: in_progress() == ["1.0"])
        assert any(sample["published_per_second"] for sample in samples())
        assert [message.topic for message in bus.read(follow=False)] == ["a"]
