"""The commands, against a real server."""

import json
import threading

from tests.harness import wait_until
from tests.recovery import harm


def test_a_busy_bus_is_backed_up_repaired_and_restored(start_server, tmp_path):
    server, backup, new = start_server(), tmp_path / "backup", tmp_path / "new"
    stop, acknowledged = threading.Event(), []

    def run(*arguments, code=0):
        done = server.run(*arguments, stdin="")
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def publish():
        while not stop.wait(0.002):
            acknowledged.append(bus.publish("busy", str(len(acknowledged))))

    with server.client() as bus:
        for topic in ("kept", "lost"):
            bus.publish(topic, "1")
        kept, lost = (file.path for file in bus.rotate())
        (publisher := threading.Thread(target=publish)).start()
        try:
            before = wait_until(lambda: len(acknowledged))
            assert "Backed up" in run("backup", backup)
        finally:
            stop.set()
            publisher.join()
        harm.flip(server.root / kept)
        harm.delete(server.root / lost)
        assert kept in run("verify", code=1)
        assert "Nothing was changed" in run("repair", lost, "--give-up", code=1)
        assert "1 message" in run("repair", lost, "--give-up", "--yes")
        assert f"Put {kept} back" in run("repair", "--from", backup)
        assert [m.topic for m in bus.read(["kept", "lost"], follow=False)] == ["kept"]
    server.stop()

    (server.root / "state.sqlite").unlink()
    found = json.loads(run("verify", "--store-root", server.root, "--json", code=1))
    assert [damage["path"] for damage in found["damaged"]] == ["state.sqlite"]
    assert "Subscriptions and tokens are lost" in run("rebuild", "--store-root", server.root, "-y")

    assert "bus serve --config" in run("restore", backup, "--store-root", new)
    with start_server(root=new).client() as bus:
        numbers = [int(message.payload) for message in bus.read("busy", follow=False)]
        assert numbers == list(range(max(len(numbers), before)))
