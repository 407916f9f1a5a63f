"""The blocking client against a real server."""

import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec
import pyarrow as pa
import pytest

import bus_core
from bus_core.client import calls
from bus_core.client.outbox import Outbox, pack
from bus_core.errors import (
    InvalidMessageError,
    InvalidRequestError,
    NotStoredError,
    TooLargeError,
    TopicSeqMismatchError,
    UnreachableError,
)
from tests.harness import Server, free_port, wait_until

pytestmark = pytest.mark.xdist_group("client")


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    server = Server(
        tmp_path_factory.mktemp("client") / "bus", config='max_message_size = "1MiB"'
    ).start()
    yield server
    server.kill()


@pytest.fixture
def client(shared_server):
    with shared_server.client() as client:
        yield client


@pytest.fixture
def topic(request):
    return request.node.name


def texts(messages):
    return [message.text for message in messages]


def test_importing_the_client_loads_nothing_heavy():
    code = (
        "import sys, bus_core; print(*{'duckdb', 'gevent', 'flask', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_what_is_published_is_read_back(client, topic):
    before, moment = time.time_ns(), datetime(1969, 7, 20, tzinfo=UTC)
    stored = client.publish(
        topic, {"id": 2**70}, key="é&=", id="i", tags={"a": "b:c"}, event_time=moment
    )
    client.publish(topic, "text")
    client.publish(topic, b"\xff")
    first, text, raw = client.read(topic, follow=False)
    assert (first.seq, first.receive_ns, first.data) == (
        stored.seq,
        stored.receive_time,
        {"id": 2**70},
    )
    assert (first.key, first.id, first.tags, first.event_ns) == (
        "é&=",
        "i",
        {"a": "b:c"},
        -14256 * 10**12,
    )
    assert before <= first.transmit_ns <= first.receive_ns
    assert (text.text, text.tags, raw.payload, raw.content_type) == ("text", {}, b"\xff", None)


def test_the_servers_errors_are_raised_as_themselves(client, topic):
    with pytest.raises(TopicSeqMismatchError, match="is 0, not 3"):
        client.publish(topic, expect_topic_seq=3)


def test_arrow_goes_in_and_comes_out(client, topic):
    client.publish_batch(pa.table({"topic": [topic] * 3, "payload": ["a", "b", "c"]}))
    pages = client.pages(topic, follow=False, limit=2)
    assert [page.arrow()["payload"].to_pylist() for page in pages] == [[b"a", b"b"]]


def test_reading_from_now_starts_at_the_call_and_ends_when_it_is_quiet(client, topic):
    client.publish(topic, "old")
    messages = client.read(topic, start="now", timeout=0.2)
    client.publish(topic, "new")
    assert texts(messages) == ["new"]


def test_a_producer_keeps_each_threads_order(client, topic):
    with client.producer() as producer, ThreadPoolExecutor() as pool:
        list(pool.map(lambda key: [producer.send(topic, n, key=key) for n in range(3000)], "abc"))
    for key in "abc":
        assert [m.data for m in client.read(topic, key=key, follow=False)] == list(range(3000))


def test_a_producer_stores_all_but_the_bad_messages_and_raises_with_those(client, topic):
    producer = client.producer()
    for name, payload in ((topic, "1"), ("bad*", "2"), (topic, "x" * (2 << 20)), (topic, "4")):
        producer.send(name, payload)
    with pytest.raises(NotStoredError, match=r"2 of the messages .* may not hold") as raised:
        producer.close()
    assert [draft.topic for draft in raised.value.drafts] == ["bad*", topic]
    assert texts(client.read(topic, follow=False)) == ["1", "4"]


def test_a_run_of_bad_messages_is_not_sent_again_for_each_of_them():
    outbox, sent = Outbox(), 0
    for _ in range(1000):
        outbox.add(pack(bus_core.Draft("bad*")))
    while outbox.queue:
        sent += len(msgspec.msgpack.decode(outbox.next_call().body))
        outbox.settle(InvalidMessageError.at(0, "topic", "it is bad"))
    assert sent == 1999


def test_what_a_single_publish_cannot_carry_is_refused_and_goes_in_a_batch(client, topic):
    tags, kind = {f"t{n}": "x" * 4096 for n in range(16)}, 'text/plain; name="café"'
    with pytest.raises(TooLargeError, match="in a batch"):
        client.publish(topic, tags=tags)
    with pytest.raises(InvalidMessageError, match="in a batch"):
        client.publish(topic, content_type=kind)
    call = calls.publish(topic)
    call.headers = {"Content-Type": kind}
    with pytest.raises(InvalidMessageError, match="not ASCII"):
        client.send(call)
    with pytest.raises(ValueError, match="must be strings"):
        client.publish(topic, tags={"a": None})
    client.publish_batch([bus_core.Draft(topic, tags=tags, content_type=kind)])
    assert [(m.tags, m.content_type) for m in client.read(topic, follow=False)] == [(tags, kind)]


def test_with_no_server_a_call_and_a_producer_say_so():
    client = bus_core.connect(f"http://127.0.0.1:{free_port()}", retry_for=0.1)
    with pytest.raises(UnreachableError, match="Connection refused"):
        client.status()
    with pytest.raises(NotStoredError, match="Cannot reach"), client.producer() as producer:
        producer.send("t")


def test_an_address_with_no_scheme_is_not_taken_for_a_folder():
    with pytest.raises(InvalidRequestError, match="not a URL"):
        bus_core.connect("localhost:42000")


def test_publishers_and_a_reader_ride_out_restarts_with_nothing_lost_or_repeated(server):
    client, stop = server.client(retry_for=120), threading.Event()

    def produce():
        with client.producer() as producer:
            count = 0
            while not stop.wait(0.001):
                producer.send("batched", count := count + 1)
        return count

    def publish():
        count = 0
        while not stop.is_set():
            client.publish("single", count := count + 1)
        return count

    def read():
        messages = client.read()
        return list(iter(lambda: (m := next(messages)).data and (m.topic, m.data), 0))

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(job) for job in (produce, publish, read)]
        for end in (server.kill, server.stop, server.kill):
            reached = client.status().messages + 200
            wait_until(lambda reached=reached: client.status().messages > reached)
            end()
            server.start()
        stop.set()
        counts = {"batched": jobs[0].result(), "single": jobs[1].result()}
        client.publish("end", 0)
        seen = jobs[2].result()
    for name, count in counts.items():
        assert [n for topic, n in seen if topic == name] == list(range(1, count + 1))


@pytest.fixture
def subscription(client, topic):
    client.publish_batch(
        [bus_core.Draft(topic, key, payload=b"%d" % n) for n, key in enumerate("abab")]
    )
    return client.subscription(topic)


def received(subscription):
    with subscription.receive(timeout=0) as batch:
        return [(message.data, message.attempt) for message in batch]


def test_an_exception_acks_the_earlier_nacks_the_present_and_releases_the_rest(subscription, topic):
    subscription.configure(topic, backoff=0)

    def work():
        with subscription.receive(timeout=5) as batch:
            for message in batch:
                assert message.data != 1

    with pytest.raises(AssertionError):
        work()
    assert received(subscription) == [(1, 2), (2, 1), (3, 1)]
    assert subscription.info().lag == 0


def test_an_exception_after_the_loop_acks_nothing(subscription, topic):
    subscription.configure(topic, backoff=0)
    with pytest.raises(ZeroDivisionError), subscription.receive(timeout=5) as batch:
        len(list(batch)) / 0
    assert received(subscription) == [(0, 2), (1, 2), (2, 2), (3, 2)]


def test_messages_that_the_block_never_saw_are_not_acked(subscription, topic):
    subscription.configure(topic)
    with subscription.receive(timeout=5) as batch:
        next(iter(batch))
    assert received(subscription) == [(1, 1), (2, 1), (3, 1)]


def test_nacking_one_message_skips_the_rest_of_its_key(subscription, topic):
    subscription.configure(topic, mode="key_shared")
    seen = []
    with subscription.receive(timeout=5) as batch:
        for message in batch:
            seen.append(message.data)
            (message.nack(delay=0) if message.data == 0 else message.ack())
    assert (seen, received(subscription)) == ([0, 1, 3], [(0, 2), (2, 1)])


def test_leases_stay_alive_while_the_block_runs(client, subscription, topic):
    subscription.configure(topic, ack_timeout=2, backoff=0)
    with (
        subscription.receive(timeout=5) as batch,
        client.subscription(topic, "rival").receive(3) as stolen,
    ):
        assert (len(list(batch)), len(stolen)) == (4, 0)


def test_a_worker_that_left_while_waiting_costs_no_attempt_and_no_time(
    shared_server, client, topic
):
    subscription = client.subscription(topic)
    subscription.configure(topic, mode="key_shared", ack_timeout="1h")
    with socket.create_connection(("127.0.0.1", shared_server.port)) as gone:
        path = f"/v1/subscriptions/{topic}/receive?consumer=gone&wait=300"
        gone.sendall(
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n".encode()
        )
        wait_until(lambda: subscription.info().consumers)
    client.publish(topic, 1, key="k")
    with subscription.receive(timeout=30) as batch:
        assert [message.attempt for message in batch] == [1]


def test_a_confirmed_ack_survives_kill_9(server):
    with server.client() as client:
        client.publish_batch([bus_core.Draft("t", payload=b"%d" % n) for n in range(3)])
        subscription = client.subscription("s")
        subscription.configure()
        with subscription.receive(limit=2) as batch:
            list(batch)
        server.kill()
        server.start()
        assert received(subscription) == [(2, 1)]
