"""Makes the store of the present format version, which every later version must open.

Run `python -m tests.recovery.make_store` when a release adds a migration, and commit the result.
The store of a released version is never made again.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from bus_core.statements import migrations
from tests.harness import FakeClock, LocalBus
from tests.recovery import harm
from tests.subscriptions.queues import Queue

STORES = Path(__file__).with_name("stores")
LARGE = "c" * 200_000
RICH = {
    "topic": "a.rich",
    "key": "k",
    "id": "only-once",
    "tags": {"région": "eu"},
    "event_time": "2026-12-31T23:59:59.123456789Z",
    "content_type": "application/octet-stream",
    "base64": "AP8=",
}


def fill(bus):
    """Returns what a later version must find."""
    work, keyed = Queue(bus), Queue(bus, "keyed", mode="key_shared", topics=["a.*"])
    harm.send(bus, "a1", "b1")
    bus.batch([RICH, RICH | {"id": "second"}])
    bus.rotate()
    bus.call("PUT", f"/v1/reports/traffic/{harm.DAY}", harm.parquet())
    cursor = bus.page()["cursor"]
    harm.send(bus, "a2", "b2")
    bus.tick(60)
    acked, leased, retried = work.receive(limit=3)
    work.ack([acked])
    work.nack([retried], delay=0)
    keyed.nack(keyed.receive(limit=1), dead=True, reason="poison")
    answer = bus.batch([{"topic": "a", "text": "a3"}], producer="p", batch=1)
    harm.send(bus, "c1")
    bus.publish("c", LARGE)
    return {
        "messages": bus.read(payload="base64"),
        "topics": bus.topics(),
        "files": bus.files(),
        "dead": keyed.dead(),
        "cursor": cursor,
        "receipt": leased["receipt"],
        "answer": answer,
    }


def main():
    with TemporaryDirectory() as scratch:
        bus, packed = LocalBus(Path(scratch, "bus"), FakeClock()), Path(scratch, "packed")
        expected = fill(bus)
        # As a crash leaves it, so that there are blocks in the journal.
        unwanted = shutil.ignore_patterns("lock", "*-shm")
        bus.core.state.alone(lambda _: shutil.copytree(bus.root, packed / "bus", ignore=unwanted))
        bus.close()
        (packed / "expected.json").write_text(json.dumps(expected, indent=1))
        name = STORES / f"version-{len(migrations())}"
        print(shutil.make_archive(str(name), "xztar", packed, owner="root", group="root"))


if __name__ == "__main__":
    main()
