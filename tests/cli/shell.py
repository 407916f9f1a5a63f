"""The `bus` command against a server that tests share, each on a topic of its own."""

import json
import os
import pty
import subprocess
import uuid
from contextlib import suppress

import pytest
from click.testing import CliRunner

from bus_core.cli.main import main
from tests.harness import BUS, Server


class Shell:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.topic = f"t.{uuid.uuid4().hex}"
        self.client = server.client()
        self.env = {"BUS_URL": server.url, "XDG_STATE_HOME": str(folder / "state")}
        self.started = []

    def call(self, *arguments, status=0, answer=None):
        """Runs a command in this process, which is quick."""
        result = CliRunner().invoke(
            main, list(map(str, arguments)), answer, self.env, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments):
        return json.loads(self.call(*arguments, "--json").stdout)

    def start(self, *arguments, **streams):
        """Starts a command as a process, with real pipes."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        command = [*BUS, *map(str, arguments)]
        self.started.append(subprocess.Popen(command, env=env | self.env, **streams))
        return self.started[-1]

    def run(self, *arguments, stdin=b"", status=0):
        process = self.start(*arguments)
        out, err = process.communicate(stdin, 120)
        assert process.returncode == status, err
        return out, err.decode()

    def on_terminal(self, *arguments):
        """All that a terminal is sent."""
        ours, theirs = pty.openpty()
        process = self.start(*arguments, stdout=theirs, stderr=theirs)
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while part := os.read(ours, 65536):
                shown += part
        os.close(ours)
        assert process.wait(60) == 0, shown
        return shown.decode()

    def file(self, name, content):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def messages(self, pattern=None):
        return list(self.client.read(pattern or f"{self.topic}*", follow=False))

    def payloads(self, pattern=None):
        return [message.payload for message in self.messages(pattern)]

    def close(self):
        for process in self.started:
            with process:
                process.kill()
        self.client.close()


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("shared") / "bus").start()
    yield server
    server.kill()


@pytest.fixture
def open_shell(tmp_path):
    opened = []

    def open_(server):
        opened.append(Shell(server, tmp_path))
        return opened[-1]

    yield open_
    for each in opened:
        each.close()


@pytest.fixture
def shell(open_shell, shared_server):
    return open_shell(shared_server)
