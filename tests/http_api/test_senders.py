"""Real programs and real sockets against a real server."""

import json
import socket
import subprocess
import sys
from urllib.parse import quote

import pytest
import requests

from tests.harness import require, wait_until
from tests.http_api.recipes import examples, recipe

pytestmark = pytest.mark.xdist_group("http")
CHUNKED = b"POST /v1/topics/%b HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"


def stored(server, topic):
    return requests.get(f"{server.url}/v1/messages", {"topic": topic}).json()["messages"]


def curl(*arguments, **options):
    command = [require("curl"), "-sS", "--fail-with-body", *arguments]
    return subprocess.run(command, capture_output=True, check=True, **options)


def test_curl_d_keeps_the_body_and_a_tag_exactly(shared_server):
    for tag in ("note:é☕", quote("note:é☕")):
        curl("-d", "a=1&b=%20+", f"{shared_server.url}/v1/topics/form?tag={tag}")
    assert [(m["text"], m["tags"]) for m in stored(shared_server, "form")] == [
        ("a=1&b=%20+", {"note": "é☕"})
    ] * 2


def test_odd_topics_in_the_path_stay_distinct_and_inside_the_root(shared_server):
    topics = ["Foo", "foo", "a/b", "a//b", "/a", "a/", "..", "../../x", "50%", "%41", "#1", "CON"]
    topics += ["\u00e9", "e\u0301", "a b", "a+b"]
    for topic in topics:
        for safe in ("/", ""):
            curl("--path-as-is", "-d", topic, f"{shared_server.url}/v1/topics/{quote(topic, safe)}")
    files = requests.post(f"{shared_server.url}/v1/rotate").json()["files"]
    for topic in topics:
        assert [m["text"] for m in stored(shared_server, topic)] == [topic] * 2
    paths = {(shared_server.root / f["path"]).resolve() for f in files if f["store"] in topics}
    assert len({str(path).casefold() for path in paths}) == len(topics)
    assert all(path.parents[1] == shared_server.root / "stores" and path.exists() for path in paths)
    assert requests.post(f"{shared_server.url}/v1/topics/%ff").status_code == 400


def test_expect_100_continue_is_answered_and_spares_an_oversized_upload(shared_server):
    url, expect = f"{shared_server.url}/v1/topics/expect", "Expect: 100-continue"
    assert b"100 Continue" in curl("-v", "-H", expect, "-d", "body", url).stderr
    assert [m["text"] for m in stored(shared_server, "expect")] == ["body"]
    with socket.create_connection(("127.0.0.1", shared_server.port), 30) as client:
        head = f"POST {url} HTTP/1.1\r\nHost: localhost\r\n{expect}\r\nContent-Length: {1 << 30}"
        client.sendall(f"{head}\r\n\r\n".encode())
        assert client.recv(1000).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    "request_bytes",
    [
        CHUNKED % b"broken" + b"5\r\nhello\r\n",
        CHUNKED % b"broken" + b"5\r\nhello\r\nnot a size\r\n",
        b"POST /v1/topics/broken HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nhello",
    ],
    ids=["chunks cut", "chunks garbled", "length cut"],
)
def test_an_upload_that_breaks_off_stores_nothing(shared_server, request_bytes):
    with socket.create_connection(("127.0.0.1", shared_server.port), 30) as client:
        client.sendall(request_bytes)
        client.shutdown(socket.SHUT_WR)
        assert not client.recv(1000).startswith(b"HTTP/1.1 200")
    requests.post(f"{shared_server.url}/v1/topics/broken", "whole")
    assert {m["text"] for m in stored(shared_server, "broken")} == {"whole"}


def test_chunked_bodies_are_bounded(start_server):
    server = start_server(config='max_request_size = "1MiB"')
    assert (
        requests.post(f"{server.url}/v1/topics/t", iter([bytes(1 << 20), b"x"])).status_code == 413
    )
    chunk = b"100000\r\n%b\r\n" % bytes(1 << 20)
    with socket.create_connection(("127.0.0.1", server.port), 30) as client:
        client.sendall(CHUNKED % b"t")
        with pytest.raises(ConnectionError):
            any(client.sendall(chunk) for _ in range(1024))
    assert requests.post(f"{server.url}/v1/topics/t", iter([b"a", b"b"])).json()["topic_seq"] == 1


def test_the_shell_examples_in_the_docs_work(shared_server, tmp_path):
    require("curl")
    (tmp_path / "app.log").write_bytes(b"one\r\n\r\ntwo")
    for page in ("publish.md", "read.md", "senders.md"):
        for example in examples(page, "sh", shared_server.url):
            script = example.replace("curl ", "curl --fail ")
            subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, timeout=60)
    for topic in ("logs.app", "logs.piped"):
        assert [m["text"] for m in stored(shared_server, topic)] == ["one", "two"]
    assert [m["data"]["id"] for m in stored(shared_server, "orders.created")] == [7, 8, 7]


def test_the_cloudevents_recipe_works(shared_server):
    subprocess.run([sys.executable, "-c", recipe("python", shared_server.url)], check=True)
    assert [m["data"] for m in stored(shared_server, "order.paid")] == [{"order": 7}]


def test_syslog_ng_delivers_every_line_in_order(shared_server, spawn, tmp_path):
    sent = [f'line {n}: a=1&b=%20+ "é☕"' for n in range(700)]
    log, config = tmp_path / "in.log", tmp_path / "syslog-ng.conf"
    log.write_text("".join(f"<13>Jan  2 03:04:05 web shop: {line}\n" for line in sent))
    source = f"source s_src {{ file({json.dumps(str(log))} log-iw-size(1000)); }};"
    config.write_text(f"@version: current\n{source}\n{recipe('syslog-ng', shared_server.url)}")
    state = [f"--{name}={tmp_path / name}" for name in ("persist-file", "pidfile", "control")]
    spawn("syslog-ng", "--foreground", "--no-caps", "--stderr", "-f", config, *state)
    wait_until(lambda: len(stored(shared_server, "syslog")) >= len(sent))
    got = [m["data"] for m in stored(shared_server, "syslog")]
    assert [(each["program"], each["message"]) for each in got] == [("shop", line) for line in sent]
