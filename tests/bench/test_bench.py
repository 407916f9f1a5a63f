import json
import os
import signal
import subprocess

import numpy as np
import pytest

from bus_core.load.meter import Meter
from bus_core.load.plan import Plan
from bus_core.units import Size
from tests.harness import BUS, Server, wait_until

pytestmark = pytest.mark.xdist_group("bench")
CONFIG = """
[[stores]]
name = "ring"
topics = ["capped.*", "r.1"]
max_messages = 100
when_full = "drop_oldest"

[[subscriptions]]
name = "billing"
topics = ["orders.*"]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("bench") / "bus", config=CONFIG).start()
    yield started
    started.kill()


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


def bench(server, flags):
    done = server.run("bench", "--json", "--duration", "0.4", *flags.split(), stdin="")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def stored(client, pattern):
    return list(client.read(pattern, follow=False))


def subscription_names(client):
    return [each.name for each in client.subscriptions()]


def test_each_subscriber_gets_what_its_pattern_matches_and_no_more_than_the_rate_is_sent(
    server, client
):
    report = bench(
        server,
        "--prefix kept --keep --topics 4 --rate 1000 --size 1KB "
        "--subscribers 2 --pattern kept.* --pattern kept.1",
    )
    messages = stored(client, "kept.*")
    assert 0 < report["published"]["messages"] == len(messages) <= 400
    assert report["published"]["bytes"] == 1000 * len(messages)
    assert len({each.data["data"] for each in messages}) == len(messages)
    on_one = sum(each.topic == "kept.1" for each in messages)
    assert report["received"]["messages"] == len(messages) + on_one
    assert 0 < report["received"]["p50_ms"] <= report["received"]["max_ms"]


def test_a_run_with_acks_takes_away_its_messages_and_subscriptions_and_nothing_else(server, client):
    client.publish("bus-bench.0", "mine")
    report = bench(server, "--ack --subscribers 2 --batch 1 --rate 100")
    assert report["received"]["messages"] == report["published"]["messages"] > 0
    assert [each.text for each in stored(client, "bus-bench.*")] == ["mine"]
    assert subscription_names(client) == ["billing"]


def test_a_run_that_is_told_to_stop_reports_and_cleans_up(server, client):
    flags = ["--prefix", "cut", "--ack", "--rate", "200", "--duration", "1min"]
    with subprocess.Popen(
        [*BUS, "bench", *flags],
        env=os.environ | {"BUS_URL": server.url},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert "published" in process.stderr.readline()
        wait_until(lambda: len(stored(client, "cut.*")) > 1)
        process.send_signal(signal.SIGTERM)
        assert [line.split()[0] for line in process.stdout] == ["MESSAGES", "published", "received"]
    assert (stored(client, "cut.*"), subscription_names(client)) == ([], ["billing"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--prefix orders", "'billing'"),
        ("--ack --pattern orders.*", "delete_when_acked"),
        ("--topics 1000000", "max_topics"),
        ("--prefix big --size 17MiB", "max_message_size"),
        ("--size ten", "not a size"),
    ],
)
def test_a_run_that_is_unsafe_or_refused_names_the_cause_and_leaves_nothing(
    server, client, flags, cause
):
    before = client.status().messages
    done = server.run("bench", *flags.split(), stdin="")
    assert done.returncode != 0
    assert cause in done.stderr
    assert client.status().messages == before


@pytest.mark.parametrize("flags", ["--prefix capped", "--prefix r --topics 2"])
def test_a_full_store_loses_nothing_before_the_user_agrees(server, client, flags):
    client.publish_batch([{"topic": "capped.mine"}] * 100)
    done = server.run("bench", *flags.split(), stdin="")
    assert (done.returncode, "'ring'" in done.stderr) == (1, True)
    assert len(stored(client, "capped.mine")) == 100


def test_percentiles_are_within_one_percent_and_cover_only_their_interval():
    meter, latencies = Meter(), np.random.default_rng(0).lognormal(15, 2, 10_000).astype(np.int64)
    meter.add(5, 5, np.array([10**12]))
    earlier = meter.reading
    meter.add(len(latencies), 0, latencies)
    flow = (meter.reading - earlier).flow(2)
    exact = np.percentile(latencies / 1e6, [50, 99, 100], method="inverted_cdf")
    assert [flow.p50_ms, flow.p99_ms, flow.max_ms] == pytest.approx(exact, rel=0.011)
    assert flow.messages_per_second == 5000


@pytest.mark.parametrize("size", [0, 1, 11, 12, 201])
def test_payloads_have_the_size_asked_for_and_are_json_when_they_say_so(size):
    plan = Plan(1, 0, (), False, "p", 3, None, Size(size), 5, 1)
    for row in next(plan.batches(0)).to_pylist():
        assert len(row["payload"]) == size
        assert (row["content_type"] == "application/json") == (size > 11)
        assert size <= 11 or list(json.loads(row["payload"])) == ["data"]


@pytest.mark.parametrize(
    ("rate", "size", "given", "expected"),
    [
        (5000, 200, None, 50),
        (3, 200, None, 1),
        (10_000_000, 200, None, 1000),
        (5000, 1 << 17, None, 8),
        (5000, 200, 7, 7),
    ],
)
def test_a_paced_request_holds_a_fiftieth_of_a_second_within_its_bounds(
    rate, size, given, expected
):
    plan = Plan(2, 0, (), False, "p", 1, rate, Size(size), given, 1)
    assert len(next(plan.batches(0))) == expected
