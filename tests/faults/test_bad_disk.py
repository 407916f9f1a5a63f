"""A full or failing disk, and few descriptors, under a real server."""

import contextlib
import os
import subprocess
import urllib.error
import urllib.request

import gevent
import pytest

from bus_core import Draft
from bus_core.errors import DiskFullError, StorageFailedError
from bus_core.log import archiver, duckfile
from tests.harness import require, wait_until


@contextlib.contextmanager
def failing(server, calls, error, *paths):
    """The kernel's answer to these system calls of the worker is replaced by an error."""
    only = [part for path in paths for part in ("-P", path)]
    injection = ["-e", f"trace={calls}", "-e", f"inject={calls}:error={error}", "-o", os.devnull]
    command = [require("strace"), "-f", "-p", str(server.worker.pid), *only, *injection]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        if "attached" not in (said := strace.stderr.readline()):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(said)
        try:
            yield
        finally:
            strace.terminate()


def is_ready(server):
    try:
        return urllib.request.urlopen(f"{server.url}/readyz").status == 200
    except urllib.error.HTTPError:
        return False


def stored(client):
    return [message.text for message in client.read(follow=False)]


@pytest.mark.parametrize(
    ("calls", "error", "raised"),
    [("fsync,fdatasync", "EIO", StorageFailedError), ("pwrite64", "ENOSPC", DiskFullError)],
)
def test_a_failed_commit_is_never_acknowledged_and_the_server_recovers(
    server, calls, error, raised
):
    with server.client(retry_for=0) as client:
        client.publish("t", "before")
        subscription = client.subscription("s")
        subscription.configure()
        with failing(server, calls, error):
            with pytest.raises(raised) as refusal:
                client.publish("new.topic", "failed", id="x")
            assert refusal.value.retryable
            assert stored(client) == ["before"]
            with pytest.raises(raised), subscription.receive() as batch:
                list(batch)
        assert client.publish("new.topic", "after", id="x").topic_seq == 1
        batch[0].ack()
        server.kill()
        server.start()
        assert stored(client) == ["before", "after"]
        assert [message.text for message in subscription.peek()] == ["after"]


def test_a_file_that_cannot_be_flushed_loses_nothing_and_doubles_nothing(start_server):
    server = start_server("--max-file-size", "1MiB")
    with server.client(retry_for=0) as client:
        texts = [str(n).ljust(600_000) for n in range(6)]
        for text in texts[:2]:
            client.publish("t", text)
        [file] = wait_until(client.files)
        with failing(server, "fsync,fdatasync", "EIO", server.root / file.path):
            for text in texts[2:]:
                client.publish("t", text)
            wait_until(lambda: not is_ready(server))
            assert stored(client) == texts
        wait_until(lambda: is_ready(server))
        client.rotate()
        assert sum(file.count for file in client.files()) == 6
        server.kill()
        server.start()
        assert stored(client) == texts


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", folder], capture_output=True
    )
    if mount.returncode:
        pytest.skip("a small file system cannot be mounted here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_on_a_disk_that_really_fills_nothing_is_lost_and_the_server_recovers(
    small_disk, start_server
):
    (ballast := small_disk / "ballast").write_bytes(bytes(32 << 20))
    server = start_server(
        "--max-file-size", "2MiB", root=small_disk / "bus", config="min_free_disk = 0"
    )
    texts = []

    def publish():
        with contextlib.suppress(DiskFullError):
            client.publish("t", text := os.urandom(100_000).hex())
            texts.append(text)
            return True

    with server.client(retry_for=0) as client:
        wait_until(lambda: not publish(), 120)
        assert stored(client) == texts
        ballast.unlink()
        wait_until(lambda: is_ready(server) and publish())
        client.rotate()
        server.kill()
        server.start()
        assert (stored(client), client.status().notices) == (texts, [])


def test_a_thousand_stores_need_few_descriptors(start_server):
    few = ["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh"]
    server = start_server("--store-pattern", "{topic}:.*", wrapper=few)
    with server.client(timeout=300) as client:
        client.publish_batch([Draft(f"t{n}", payload=b"%d" % n) for n in range(1000)])
        assert len(client.rotate()) == 1000
        server.stop()
        server.start()
        assert stored(client) == [str(n) for n in range(1000)]


def test_a_dead_archiver_fails_readiness_and_then_slows_publishers(bus, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(duckfile, "append", lambda *_, **__: 1 / 0)
        bus.publish("t", "1")
        bus.clock.advance(60)
        wait_until(lambda: gevent.sleep(0.05) or bus.http.get("/readyz").status_code == 503)
        assert [notice["code"] for notice in bus.status()["notices"]] == ["archiver_failing"]
        patch.setattr(archiver, "FULL_BYTES", 0)
        patch.setattr(archiver, "_PUBLISHER_PATIENCE", 0.01)
        assert bus.publish("t", "2", status=503)["code"] == "overloaded"
    wait_until(lambda: gevent.sleep(0.05) or bus.http.get("/readyz").status_code == 200)
    assert (bus.texts(), len(bus.files())) == (["1"], 1)


@pytest.mark.parametrize("address_space", ["unlimited", "8000000"])
def test_files_are_written_and_queried_whether_or_not_duckdb_gets_its_pool(
    start_server, address_space
):
    limited = ["sh", "-c", f'ulimit -v {address_space} && exec "$@"', "sh"]
    with start_server(wrapper=limited).client(retry_for=0) as client:
        client.publish_batch([Draft(f"t{n}", payload=b"x") for n in range(8)])
        assert len(client.rotate()) == 8
        assert client.sql("SELECT count(*) AS n FROM messages").to_pylist() == [{"n": 8}]
