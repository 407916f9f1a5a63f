"""Two ways to run a bus in a test: in this process on a fake clock, or as a real server."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import psutil
import pytest
from bus_core.web.app import create_app

import bus_core
from bus_core.bus import Bus
from bus_core.clock import Clock
from bus_core.errors import UnreachableError
from bus_core.settings import load_settings
from bus_core.times import parse_time

BUS = [sys.executable, "-m", "bus_core"]


class FakeClock(Clock):
    def __init__(self, start="2027-01-02T12:00:00Z"):
        self.ns = parse_time(start)
        self.elapsed = 1000.0

    def wall_ns(self):
        return self.ns

    def monotonic(self):
        return self.elapsed

    def advance(self, seconds):
        """Time passes."""
        self.jump(seconds)
        self.elapsed += seconds

    def jump(self, seconds):
        """Someone sets the wall clock."""
        self.ns += round(seconds * 1e9)


class LocalBus:
    """The real app on real files, called through Flask's test client."""

    def __init__(self, root, clock, **settings):
        self.root, self.clock, self.settings = root, clock, settings
        self._open()

    def _open(self):
        settings = load_settings(self.settings | {"store_root": str(self.root)}, environ={})
        self.core = Bus(settings, self.clock)
        self.http = create_app(self.core).test_client()

    def close(self):
        self.core.close()

    def restart(self, **settings):
        self.close()
        self.settings |= settings
        self._open()

    def crash(self, **settings):
        """Goes on from the files as they are now, with none of the work of a clean stop."""
        image = self.root.with_name("crashed")
        self.core.state.alone(lambda _: shutil.copytree(self.root, image))
        self.close()
        shutil.rmtree(self.root)
        image.rename(self.root)
        self.settings |= settings
        self._open()

    def tick(self, seconds=0):
        """Lets time pass, and does the background work that is then due."""
        self.clock.advance(seconds)
        self.core.subscriptions.keep_house()
        self.core.log.retention.apply()
        self.core.log.archiver.step()
        self.core.log.keep_house()

    def call(self, method, path, body=None, status=200, **query):
        """The JSON answer. `start` is the query's `from`."""
        if "start" in query:
            query["from"] = query.pop("start")
        data = body if isinstance(body, bytes | str | None) else json.dumps(body)
        response = self.http.open(path, method=method, data=data, query_string=query)
        assert response.status_code == status, response.text
        return response.get_json(silent=True)

    def publish(self, topic, payload="", status=200, **query):
        return self.call("POST", "/v1/topics", payload, status, topic=topic, **query)

    def batch(self, messages, status=200, **query):
        return self.call("POST", "/v1/messages", messages, status, **query)

    def page(self, status=200, **query):
        return self.call("GET", "/v1/messages", None, status, **query)

    def read(self, **query):
        """Every message, following cursors."""
        messages = []
        while (page := self.page(**query))["messages"]:
            messages += page["messages"]
            query["start"] = page["cursor"]
        return messages

    def texts(self, **query):
        return [message["text"] for message in self.read(**query)]

    def rotate(self, status=200, **body):
        answer = self.call("POST", "/v1/rotate", body, status)
        return answer.get("files", answer)

    def files(self, **query):
        return self.call("GET", "/v1/files", **query)["files"]

    def topics(self, **query):
        return {row["topic"]: row for row in self.call("GET", "/v1/topics", **query)["topics"]}

    def status(self):
        return self.call("GET", "/v1/status")


def require(program):
    """The path of an outside program. Without it a test skips, or fails in CI."""
    if not (path := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=30):
    """For what other processes do. Returns the condition's value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Server:
    """`bus serve` on loopback. `config` is the text of its settings file."""

    def __init__(self, root, *flags, config="", env=None, wrapper=()):
        self.root, self.port = root, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.config = root.with_name(f"{root.name}.toml")
        self.config.write_text(config)
        self.log = root.with_name(f"{root.name}.log")
        self.env = env or {}
        where = [
            "--address",
            f"127.0.0.1:{self.port}",
            "--store-root",
            root,
            "--config",
            self.config,
        ]
        self.command = [*wrapper, *BUS, "serve", *where, *flags]
        self.process = None

    def spawn(self):
        with self.log.open("ab") as log:
            self.process = psutil.Popen(
                self.command, stdout=log, stderr=log, env=os.environ | self.env
            )

    def start(self):
        self.spawn()
        wait_until(self._answers, 60)
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with self.client(retry_for=0) as client:
            try:
                client.status()
            except bus_core.BusError as error:
                return not isinstance(error, UnreachableError)
        return True

    def client(self, **options):
        return bus_core.connect(self.url, **options)

    def run(self, *arguments, stdin=None, **options):
        """Runs a client command against this server."""
        env = os.environ | {"BUS_URL": self.url} | options.pop("env", {})
        command = [*BUS, *map(str, arguments)]
        return subprocess.run(
            command, input=stdin, env=env, capture_output=True, text=True, **options
        )

    @property
    def worker(self):
        return psutil.Process(int((self.root / "lock").read_text()))

    def stop(self):
        self.process.terminate()
        return self.process.wait(15)

    def kill(self):
        if self.process and self.process.poll() is None:
            family = [*self.process.children(recursive=True), self.process]
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            wait_until(lambda: not any(map(is_running, family)))
            self.process.wait()
