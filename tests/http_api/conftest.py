import socket
import subprocess

import pytest

from tests.harness import Server, require


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """For tests that keep to topics of their own."""
    config = '[[stores]]\nname = "{topic}"\ntopics = ["*"]\n'
    server = Server(tmp_path_factory.mktemp("http") / "bus", config=config)
    try:
        yield server.start()
    finally:
        server.kill()


@pytest.fixture
def spawn():
    """Starts a program that ends with the test."""
    started = []

    def start(name, *arguments, **options):
        started.append(subprocess.Popen([require(name), *map(str, arguments)], **options))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.communicate(timeout=30)
