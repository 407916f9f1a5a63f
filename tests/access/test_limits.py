"""Past a limit the refusal is clear, memory stays bounded, and other clients are served."""

import gzip
import http.client
import json
import resource
import socket
from contextlib import ExitStack, closing, suppress
from itertools import repeat

import pytest
import zstandard

from bus_core import wire
from bus_core.errors import OverloadedError
from tests.harness import Server, wait_until

MIB = 1 << 20
HEADROOM = 768 * MIB
CONFIG = """
max_message_size = "8MiB"
max_request_size = "16MiB"
max_bytes_in_flight = "32MiB"
upload_timeout = "5s"
"""
shares_a_server = pytest.mark.xdist_group("limits")


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """A server that cannot allocate much more than it has when idle."""
    server = Server(tmp_path_factory.mktemp("limits") / "bus", config=CONFIG)
    try:
        with server.start().client() as client:
            client.publish("warm", "up")
            client.rotate()
        cap = server.worker.memory_info().data + HEADROOM
        server.worker.rlimit(resource.RLIMIT_DATA, (cap, cap))
        yield server
        assert "Traceback" not in server.log.read_text()
    finally:
        server.kill()


def begin(server, line, stack, headers=""):
    connection = stack.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(f"{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode())
    return connection


def upload(server, size, stack):
    return begin(server, "POST /v1/topics/half", stack, f"Content-Length: {size}\r\n")


def answer(connection):
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return response.status, json.loads(response.read())


def post(server, body, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        with suppress(ConnectionError):
            connection.request("POST", "/v1/messages", body, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def zeros(coding, mebibytes):
    pack = gzip.compress if coding == "gzip" else zstandard.compress
    return pack(bytes(64 * MIB)) * (mebibytes // 64)


@shares_a_server
def test_oversized_requests_are_refused_within_a_memory_cap(capped):
    nested = b"[" * 2 * MIB + b"]" * 2 * MIB
    many_tags = json.dumps([{"topic": "t", "tags": dict.fromkeys(map(str, range(99_999)), "")}])
    for body, headers, cause in (
        (zeros("gzip", 4096), {"Content-Encoding": "gzip"}, "max_request_size"),
        (zeros("zstd", 4096), {"Content-Encoding": "zstd"}, "max_request_size"),
        (b"", {"Content-Length": str(2**40)}, "max_request_size"),
        (json.dumps([{"topic": "t", "text": "x" * 9 * MIB}]), {}, "max_message_size"),
        (b'[{"topic": "t", "data": %b}]' % nested, {}, "nested too deeply"),
        (many_tags, {}, "more than 64"),
        (b'{"topic":"t"}\n' * 1_000_001, {}, "at most 1000000"),
        (b"\xdd\xff\xff\xff\xff", {"Content-Type": wire.MSGPACK}, "at most 1000000"),
    ):
        status, problem = post(capped, body, **headers)
        assert (status in (400, 413), cause in problem["detail"]) == (True, True), problem
    with capped.client() as client:
        assert client.topics("t").topics == []


@shares_a_server
def test_an_endless_chunked_body_is_cut_off_and_is_told_to_retry_if_others_may_be_the_cause(capped):
    def endless(meanwhile):
        yield b"["
        meanwhile()
        yield from repeat(b" " * MIB)

    with capped.client() as client:
        assert post(capped, endless(lambda: None))[0] == 413
        assert post(capped, endless(lambda: [client.status() for _ in range(20)]))[0] == 503


@shares_a_server
def test_stalled_uploads_give_way_to_one_that_moves_and_then_time_out(capped):
    with ExitStack() as stack, capped.client() as client:
        silent = [upload(capped, 16 * MIB, stack) for _ in range(100)]
        with capped.client(retry_for=0) as impatient:
            impatient.publish("large", bytes(8 * MIB))  # What is only announced takes no room.
        for _ in range(80):
            with suppress(ConnectionError):
                upload(capped, 16 * MIB, stack).sendall(bytes(15 * MIB))
        client.publish("large", bytes(8 * MIB))
        assert {answer(each)[1]["code"] for each in silent} == {"request_timeout"}
        assert client.topics("half").topics == []


@shares_a_server
def test_stalled_downloads_hold_bounded_memory_and_give_way(capped):
    with ExitStack() as stack, capped.client() as client:
        seq = client.publish("wide", payload := bytes(range(256)) * 32768).seq
        for _ in range(150):
            begin(capped, f"GET /v1/messages/{seq}", stack).recv(1)
        with capped.client(retry_for=0) as impatient:
            impatient.publish("other", bytes(MIB))
            assert len(impatient.page("warm").messages()) == 1
        assert [message.payload for message in client.read("wide", follow=False)] == [payload]


@shares_a_server
def test_readers_that_wait_for_one_large_message_count_once(capped):
    with ExitStack() as stack, capped.client() as client:
        polls = [begin(capped, "GET /v1/messages?topic=fan&wait=60", stack) for _ in range(40)]
        wait_until(lambda: client.status().waiters == 40)
        client.publish("fan", b"x" * 2 * MIB)
        assert {poll.recv(12) for poll in polls} == {b"HTTP/1.1 200"}


def test_a_large_answer_that_finds_no_room_is_refused_and_gives_its_leases_back(open_bus):
    bus = open_bus(max_bytes_in_flight="1MiB")
    bus.publish("t", b"x" * MIB)
    bus.call("PUT", "/v1/subscriptions/s")
    with bus.http.get("/v1/messages/1"):
        assert bus.call("POST", "/v1/subscriptions/s/receive", None, 503)["code"] == (
            OverloadedError.code
        )
    [message] = bus.call("POST", "/v1/subscriptions/s/receive")["messages"]
    assert message["attempt"] == 1


def test_json_may_be_nested_500_deep(bus):
    bus.batch(b'[{"topic": "t", "data": %b}]' % (nested := b"[" * 500 + b"]" * 500))
    assert bus.http.get("/v1/messages/1").data == nested


def test_limits_on_topics_stores_and_patterns_are_named(open_bus):
    bus = open_bus(max_topics=3)
    assert "max_topics" in bus.batch([{"topic": f"t{n}"} for n in range(4)], 400)["detail"]
    assert "1000 patterns" in bus.page(400, topic=[f"{n}*" for n in range(1001)])["detail"]
    assert "1024 characters" in bus.page(400, topic="a" * 1025)["detail"]
    assert "too large" in bus.page(400, topic="re:" + r"\pL{1000}" * 9)["detail"]
    bus = open_bus(max_stores=5, stores=[{"name": "{topic}", "topics": ["*"]}])
    assert "max_stores" in bus.batch([{"topic": f"t{n}"} for n in range(9)], 400)["detail"]
