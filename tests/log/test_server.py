"""The real server as a process."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

import bus_core
from bus_core import Draft
from tests.harness import BUS, Server, is_running, wait_until


def serve(*flags):
    return subprocess.run(
        [*BUS, "serve", *map(str, flags)], capture_output=True, text=True, timeout=60
    )


def test_sigterm_answers_waiting_polls_and_leaves_no_process(server):
    family = server.process.children(recursive=True)
    with server.client(retry_for=0) as client, ThreadPoolExecutor() as pool:
        client.publish("t")
        polls = [pool.submit(client.page, start="now", wait=300) for _ in range(3)]
        wait_until(lambda: client.status().waiters == 3)
        assert server.stop() == 0
        assert [poll.result().rows for poll in polls] == [0, 0, 0]
    wait_until(lambda: not any(map(is_running, family)))
    assert "Traceback" not in server.log.read_text()
    assert list(server.root.rglob("stores/t/*.duckdb"))


def test_no_process_outlives_a_killed_server_and_what_it_acknowledged_is_there(server):
    family = server.process.children(recursive=True)
    with server.client() as client:
        client.publish("t", "kept")
        server.process.send_signal(signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, family)))
        server.start()
        assert [message.text for message in client.read(follow=False)] == ["kept"]


def test_a_second_server_may_share_neither_the_store_root_nor_the_port(server, tmp_path):
    same_root = serve("--store-root", server.root, "--address", "127.0.0.1:1")
    same_port = serve("--store-root", tmp_path / "other", "--address", f"127.0.0.1:{server.port}")
    assert (same_root.returncode, same_port.returncode) == (1, 1)
    assert "Another server" in same_root.stderr
    assert "already in use" in same_port.stderr


def test_store_patterns_on_the_command_line_route_topics(start_server):
    with start_server("--store-pattern", "x-{root}:[ab][.:].*").client() as client:
        client.publish_batch([Draft("a.1"), Draft("b:2"), Draft("ca.3")])
        assert [topic.store for topic in client.topics().topics] == ["x-a", "x-b:2", "ca"]


READER = """
import sys, bus_core
messages = bus_core.connect(sys.argv[1]).read(follow=False)
next(messages)
print(flush=True)
input()
print(1 + sum(1 for _ in messages), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def test_a_reader_stalled_behind_3_gb_keeps_both_sides_small(server):
    worker, peak = server.worker, 0
    with bus_core.connect(server.url) as client:
        client.publish("big", bytes(175_000))
        command = [sys.executable, "-c", READER, server.url]
        with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
            reader.stdout.readline()
            for _ in range(400):
                client.publish_batch(
                    [Draft("big", payload=os.urandom(50) * 3500) for _ in range(50)]
                )
                peak = max(peak, worker.memory_info().rss)
            reader.stdin.write(b"\n")
            reader.stdin.flush()
            while reader.poll() is None:
                peak = max(peak, worker.memory_info().rss)
                time.sleep(0.05)
            count, reader_kib = map(int, reader.stdout.read().split())
    assert count == 20_001
    assert peak < 1 << 30
    assert reader_kib < 400 << 10


def test_the_server_waits_for_a_port_that_an_outgoing_connection_holds(tmp_path):
    server = Server(tmp_path / "bus")
    try:
        with socket.socket() as outgoing:
            outgoing.bind(("127.0.0.1", server.port))
            server.spawn()
            wait_until(lambda: "waiting for it" in server.log.read_text())
        assert server.client().publish("t").topic_seq == 1
    finally:
        server.kill()
