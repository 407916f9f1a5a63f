"""A crash before and after every durable step, and again at every step of the recovery from it."""

import contextlib
import hashlib
import os
import shutil
import threading

import duckdb
import pytest

from bus_core import disk
from bus_core.log import duckfile, journal, spool
from bus_core.log.state import State
from tests.harness import FakeClock, LocalBus
from tests.subscriptions.queues import Queue

KEPT = 3
SETTINGS = {
    "stores": [
        {"name": "few", "topics": ["few"], "max_messages": KEPT, "when_full": "drop_oldest"}
    ],
    "subscriptions": [{"name": "work", "topics": ["all"]}],
}


class Images:
    """Copies of a store root, each with what had been promised when it was taken."""

    def __init__(self, root):
        self.root, self.taken, self._digests = root, [], set()
        self.promised = None
        self._alone = threading.RLock()

    def take(self):
        files = sorted(p for p in self.root.rglob("*") if p.is_file() and p.suffix != ".sqlite-shm")
        digest = hashlib.md5(b"".join(bytes(p) + p.read_bytes() for p in files)).digest()
        if (digest, self.promised) not in self._digests:
            self._digests.add((digest, self.promised))
            image = self.root.with_name(f"{self.root.name}.{len(self.taken)}")
            self.taken.append((shutil.copytree(self.root, image), self.promised))

    def around(self, step):
        def stepped(*args, **kwargs):
            with self._alone:
                self.take()
                result = step(*args, **kwargs)
                self.take()
                return result

        return stepped

    @contextlib.contextmanager
    def at_every_step(self):
        alone = State.alone
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(State, "alone", lambda state, work: alone(state, self.around(work)))
            for module, name in ((duckfile, "append"), (disk, "sync"), (disk, "remove")):
                patch.setattr(module, name, self.around(getattr(module, name)))
            patch.setattr(spool.Spool, "write", self.around(spool.Spool.write))
            yield


def live(bus, images):
    """Commit, archive, seal, retention and a dead letter. A promise is (rounds, settled)."""
    queue = Queue(bus)
    for round_, then in enumerate(["archive", "archive", "seal", "archive"], 1):
        bus.batch([{"topic": topic, "text": str(round_)} for topic in ("all", "few", "few")])
        images.promised = (round_, round_ - 1)
        held = queue.receive()
        queue.nack(held, dead=True) if round_ == 2 else queue.ack(held)
        images.promised = (round_, round_)
        bus.tick(60) if then == "archive" else bus.rotate()


def check(bus, promised):
    rounds, settled = promised
    stored = bus.texts(topic="all")
    assert stored in ([str(n + 1) for n in range(count)] for count in (rounds, rounds + 1))
    assert bus.texts(topic="few") == sorted(stored * 2)[-KEPT:]
    counts = {topic: (row["count"], row["last_topic_seq"]) for topic, row in bus.topics().items()}
    count = len(stored)
    assert counts == (
        {"all": (count, count), "few": (min(2 * count, KEPT), 2 * count)} if count else {}
    )
    bus.tick(1)
    queue = Queue(bus)
    queue.info()
    bus.tick(100)
    owed, dead = queue.drain(), [letter["text"] for letter in queue.dead()]
    assert owed in (stored[settled:], stored[settled + 1 :])
    assert dead == (["2"] if "2" in stored and "2" not in owed else [])
    bus.rotate()
    bus.tick()
    listed = bus.files(topic=["*", "!*"])
    assert sorted(bus.root / file["path"] for file in listed) == sorted(bus.root.glob("stores/*/*"))
    for file in listed:
        with duckdb.connect(bus.root / file["path"], read_only=True) as connection:
            [(seqs,)] = connection.execute("SELECT list(seq) FROM messages").fetchall()
        assert (len(seqs), seqs) == (file["count"], sorted(set(seqs)))


def recover(root, promised, *, crash_again):
    """Returns how many images it checked."""
    images, clock = Images(root), FakeClock("2027-01-02T13:00:00Z")
    images.promised = promised
    with images.at_every_step() if crash_again else contextlib.nullcontext():
        bus = LocalBus(root, clock, **SETTINGS)
        bus.tick()
    with contextlib.closing(bus):
        check(bus, promised)
    shutil.rmtree(root)
    return 1 + sum(recover(image, promised, crash_again=False) for image, _ in images.taken)


@pytest.mark.timeout(3600)
def test_every_crash_point_recovers_and_so_does_every_crash_during_that_recovery(
    open_bus, monkeypatch
):
    monkeypatch.setattr(journal, "WORTH_SPOOLING", 0)
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 1)
    bus = open_bus(**SETTINGS)
    images = Images(bus.root)
    images.promised = (0, 0)
    with images.at_every_step():
        live(bus, images)
    bus.close()
    assert len(images.taken) > 40
    # `make crashes` crashes again in every recovery, which takes minutes.
    step = 1 if os.environ.get("EVERY_CRASH_POINT") else 20
    checked = sum(
        recover(image, promised, crash_again=index % step == step // 2)
        for index, (image, promised) in enumerate(images.taken)
    )
    assert checked > len(images.taken)
