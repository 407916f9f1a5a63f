"""A bus in a directory, with nothing to start."""

import asyncio
import contextlib
import os
import subprocess
import sys

import psutil
import pytest

import bus_core
from bus_core.errors import CannotStartError
from tests.harness import is_running, wait_until


def worker(root):
    return psutil.Process(int((root / "lock").read_text()))


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("BUS_IDLE_EXIT", "20s")
    yield tmp_path / "bus"
    with contextlib.suppress(OSError, ValueError, psutil.NoSuchProcess):
        worker(tmp_path / "bus").kill()


def test_the_server_opens_no_port_exits_when_idle_and_comes_back(root, monkeypatch):
    monkeypatch.setenv("BUS_IDLE_EXIT", "1s")
    with bus_core.connect(root) as bus:
        bus.publish("t", 1)
        first = worker(root)
        assert first.net_connections("inet") == []
        assert bus.page(start="now", wait=2).rows == 0
        assert worker(root) == first
        wait_until(lambda: not is_running(first))

        async def read():
            async with bus_core.connect_async(str(root)) as again:
                return [message.data async for message in again.read(follow=False)]

        assert asyncio.run(read()) == [1]


def test_a_wrong_settings_file_in_the_directory_is_reported_to_the_caller(root):
    root.mkdir()
    (root / "bus.toml").write_text("retension = 1")
    with pytest.raises(CannotStartError, match="retension"):
        bus_core.connect(root).status()


FORKS = """
import os, sys, threading, bus_core
bus = bus_core.connect(sys.argv[1])
bus.publish("t", "parent")
def publish():
    for n in range(20):
        bus.publish("t", n)
child = os.fork()
threads = [threading.Thread(target=publish) for _ in range(3)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
if child:
    assert os.wait()[1] == 0
    print(bus.status().messages)
"""


def test_one_client_is_safe_across_threads_and_forks(root):
    assert subprocess.check_output([sys.executable, "-c", FORKS, root]) == b"121\n"


PUBLISHER = """
import sys, time, bus_core
bus = bus_core.connect(sys.argv[1], retry_for=120)
for n in range(150):
    bus.publish("jobs", f"{sys.argv[2]}/{n}")
    print(f"{sys.argv[2]}/{n}", flush=True)
    time.sleep(0.01)
"""
CONSUMER = """
import sys, bus_core
subscription = bus_core.connect(sys.argv[1], retry_for=120).subscription("work")
subscription.configure("jobs", ack_timeout=2, backoff=0)
while True:
    with subscription.receive(limit=20) as batch:
        for message in batch:
            print(message.text, flush=True)
"""


def test_eight_publishers_and_four_consumers_lose_nothing_when_some_die(root, tmp_path):
    def start(code, name):
        with (tmp_path / f"{name}.out").open("w") as out:
            return subprocess.Popen([sys.executable, "-c", code, root, name], stdout=out)

    def lines(prefix):
        return [
            line for path in tmp_path.glob(f"{prefix}*.out") for line in path.read_text().split()
        ]

    publishers = [start(PUBLISHER, f"p{n}") for n in range(8)]
    consumers = [start(CONSUMER, f"c{n}") for n in range(4)]
    try:
        for count, victims in ((100, publishers[0]), (300, consumers[0]), (500, consumers[1])):
            wait_until(lambda count=count: len(lines("p")) > count and lines("c"), 120)
            victims.kill()
            if count > 100:
                with contextlib.suppress(psutil.NoSuchProcess):
                    server = worker(root)
                    os.kill(server.pid if count == 300 else server.ppid(), 9)
        assert [publisher.wait(120) for publisher in publishers[1:]] == [0] * 7
        with bus_core.connect(root) as bus:
            wait_until(lambda: bus.subscription("work").info().lag == 0, 60)
            stored = [message.text for message in bus.read(follow=False)]
    finally:
        for process in publishers + consumers:
            process.kill()
            process.wait()
    assert len(stored) == len(set(stored))
    assert set(lines("p")) <= set(stored) == set(lines("c"))
