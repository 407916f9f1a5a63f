import gzip
import time

import pytest

from bus_core import Client
from bus_core.errors import UnreachableError
from bus_core.transfer.records import MAX_RECORDS
from tests.harness import FakeClock, LocalBus, wait_until

pytestmark = pytest.mark.xdist_group("transfer-resume")
LINES = [b'{"n":%d}' % n for n in range(2 * MAX_RECORDS + 10)]


def ndjson(lines):
    return b"\n".join(lines) + b"\n"


def interrupt(shell, monkeypatch, path, *, stored):
    """Imports until the second batch, whose request or answer is lost."""
    send = Client.send

    def lossy(client, call):
        if call.query.get("batch") != 2:
            return send(client, call)
        if stored:
            send(client, call)
        raise UnreachableError("The network is down.")

    with monkeypatch.context() as patch:
        patch.setattr(Client, "send", lossy)
        said = shell.call("import", path, "--topic", shell.topic, status=1).stderr
    assert f"The first {MAX_RECORDS:,} records are done" in said


@pytest.mark.parametrize("stored", [False, True])
def test_a_batch_in_doubt_is_stored_once(shell, monkeypatch, stored):
    path = shell.file("a.ndjson", ndjson(LINES))
    interrupt(shell, monkeypatch, path, stored=stored)
    assert shell.json("import", path, "--topic", shell.topic)["earlier"] == MAX_RECORDS
    assert shell.payloads() == LINES


def use_new_token(shell, name, allow="admin"):
    made = shell.call("token", "create", name, "--allow", allow, "--store-root", shell.server.root)
    shell.env["BUS_TOKEN"] = made.stdout
    shell.client.close()
    shell.client = shell.server.client(token=made.stdout)


@pytest.mark.parametrize("first", [None, "old"])
def test_a_batch_in_doubt_is_stored_once_under_another_token(
    server, open_shell, monkeypatch, first
):
    shell = open_shell(server)
    if first:
        use_new_token(shell, first)
    path = shell.file("a.ndjson", ndjson(LINES))
    interrupt(shell, monkeypatch, path, stored=True)
    use_new_token(shell, "new")
    shell.call("import", path, "--topic", shell.topic)
    assert shell.payloads() == LINES


def test_a_refusal_does_not_settle_a_batch_that_an_earlier_run_sent(
    server, open_shell, monkeypatch
):
    shell = open_shell(server)
    command = ["import", path := shell.file("a.ndjson", ndjson(LINES)), "--topic", shell.topic]
    interrupt(shell, monkeypatch, path, stored=True)
    use_new_token(shell, "reader", "read")
    shell.call(*command, status=1)
    use_new_token(shell, "admin")
    path.write_bytes(ndjson([*LINES[:MAX_RECORDS], b'"added"', *LINES[MAX_RECORDS:]]))
    assert "have changed" in shell.call(*command, status=1).stderr


def test_a_file_that_a_token_could_not_import_may_be_changed(server, open_shell):
    shell = open_shell(server)
    command = ["import", shell.file("a.log", "a\nb\n"), "--topic", shell.topic]
    use_new_token(shell, "reader", "read")
    assert shell.call(*command, status=1).stderr.endswith("Nothing was stored.\n")
    use_new_token(shell, "admin")
    shell.file("a.log", "a\nc\n")
    shell.call(*command)
    assert shell.payloads() == [b"a", b"c"]


def test_a_batch_in_doubt_is_stored_once_a_month_later(server, open_shell, monkeypatch):
    shell = open_shell(server)
    use_new_token(shell, "importer")
    path = shell.file("a.ndjson", ndjson(LINES))
    interrupt(shell, monkeypatch, path, stored=True)
    server.stop()
    clock = FakeClock()
    clock.ns = time.time_ns()
    bus = LocalBus(server.root, clock)
    bus.http.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {shell.env['BUS_TOKEN'].strip()}"
    control = {"messages": [{"topic": "other"}], "producer": "ordinary", "batch": 1}
    first = bus.batch(**control)
    bus.tick(30 * 86_400)
    assert bus.batch(**control)["first_seq"] > first["first_seq"], "other producers are forgotten"
    bus.close()
    server.start()
    shell.call("import", path, "--topic", shell.topic)
    assert shell.payloads() == LINES


def test_a_killed_import_of_a_pipe_goes_on_where_it_stopped(shell):
    process = shell.start("import", "-", "--topic", shell.topic)
    process.stdin.write(ndjson(LINES[:100]))
    process.stdin.flush()
    wait_until(shell.messages)
    process.kill()
    process.wait()
    shell.run("import", "-", "--topic", shell.topic, stdin=gzip.compress(ndjson(LINES[:300])))
    assert shell.payloads() == LINES[:300]


def test_the_same_import_cannot_run_twice_at_once(shell):
    process = shell.start("import", "--topic", shell.topic)
    process.stdin.write(ndjson(LINES[:2]))
    process.stdin.flush()
    wait_until(shell.messages)
    _, said = shell.run("import", "--topic", shell.topic, stdin=ndjson(LINES[:3]), status=1)
    assert "running in another process" in said


def test_after_a_bad_record_is_fixed_the_import_goes_on(shell):
    path = shell.file("a.ndjson", ndjson([*LINES[:-5], b"{oops", *LINES[-4:]]))
    said = shell.call("import", path, "--topic", shell.topic, status=1).stderr
    assert f"Line {len(LINES) - 4}: it is not JSON" in said
    path.write_bytes(ndjson(LINES))
    shell.call("import", path, "--topic", shell.topic)
    assert shell.payloads() == LINES


def test_a_file_is_imported_once_unless_it_is_asked_for_again(shell):
    command = ["import", shell.file("a.ndjson", ndjson(LINES[:2])), "--topic", shell.topic]
    shell.call(*command)
    assert "--again" in shell.call(*command).stdout
    shell.file("a.ndjson", ndjson(LINES[:3]))
    shell.call(*command)
    assert shell.payloads() == LINES[:3]
    shell.call(*command, "--again")
    assert shell.payloads() == LINES[:3] * 2


def test_an_edited_file_is_refused_and_a_new_one_of_the_same_name_is_imported(shell):
    command = ["import", shell.file("a.log", "a\nb\n"), "--topic", shell.topic]
    shell.call(*command)
    shell.file("a.log", "a\nB\nc\n")
    assert "have changed" in shell.call(*command, status=1).stderr
    shell.file("a.log", "x\n")
    shell.call(*command)
    assert shell.payloads() == [b"a", b"b", b"x"]


def test_a_servers_limits_split_batches_and_name_the_line(shell, start_server, open_shell):
    lines = [b"%d" % n * 200 for n in range(1000)]
    path = shell.file("a.log", ndjson([*lines[:900], b"x" * 2000, *lines[900:]]))
    command = ["import", path, "--topic", shell.topic]
    shell.call(*command)
    small = open_shell(
        start_server(config='max_message_size = "1KiB"\nmax_request_size = "128KiB"')
    )
    assert "Line 901: field `payload`" in small.call(*command, status=1).stderr
    assert small.json(*command, "--skip-bad")["skipped"] == 1
    assert small.payloads(shell.topic) == lines


def test_a_token_that_may_only_publish_imports_and_goes_on(server, open_shell):
    shell = open_shell(server)
    create = ["token", "create", "--store-root", server.root]
    reader = shell.call(*create, "reader", "--allow", "read").stdout.strip()
    writer = shell.call(*create, "writer", "--allow", f"publish:{shell.topic}").stdout.strip()
    shell.env["BUS_TOKEN"] = writer
    for count in (2, 3):
        path = shell.file("a.ndjson", ndjson(LINES[:count]))
        shell.call("import", path, "--topic", shell.topic)
    assert "publish:other" in shell.call("import", path, "--topic", "other", status=1).stderr
    with server.client(token=reader) as bus:
        assert [message.payload for message in bus.read("*", follow=False)] == LINES[:3]


def test_an_import_does_not_go_on_in_a_restored_bus(server, start_server, open_shell, tmp_path):
    shell = open_shell(server)
    shell.call("backup", tmp_path / "backup")
    command = ["import", shell.file("a.ndjson", ndjson(LINES[:2])), "--topic", shell.topic]
    shell.call(*command)
    shell.call("restore", tmp_path / "backup", "--store-root", tmp_path / "restored")
    restored = open_shell(start_server(root=tmp_path / "restored"))
    assert "restored from a backup" in restored.call(*command, status=1).stderr
    restored.call(*command, "--again")
    assert restored.payloads(shell.topic) == LINES[:2]
