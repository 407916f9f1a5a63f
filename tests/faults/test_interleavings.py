"""Things that happen while the server waits for something else."""

import subprocess
import sys

import gevent
import pytest

from bus_core.errors import StorageFailedError
from bus_core.log.eraser import Eraser
from bus_core.log.files import FileWriter
from bus_core.log.journal import Journal
from bus_core.subscriptions.ledger import Ledger
from tests.subscriptions.queues import Queue, publish, texts


def once_before(monkeypatch, owner, name, action):
    method = getattr(owner, name)

    def interrupted(*args, **kwargs):
        monkeypatch.setattr(owner, name, method)
        action()
        return method(*args, **kwargs)

    monkeypatch.setattr(owner, name, interrupted)


def test_a_file_lacks_expired_rows_only_if_their_floor_is_on_disk(open_bus, monkeypatch):
    store = {"name": "s", "topics": ["jobs"], "max_messages": 3, "when_full": "drop_oldest"}
    bus = open_bus(stores=[store])
    publish(bus, "1", "2")
    bus.tick(60)
    publish(bus, *"3456789")
    once_before(
        monkeypatch,
        FileWriter,
        "append",
        lambda: monkeypatch.setattr(Journal, "save", lambda *_: None),
    )
    bus.clock.advance(60)
    bus.core.log.retention.apply()
    bus.core.log.archiver.step()
    bus.crash()
    monkeypatch.undo()
    publish(bus, "10")
    assert (bus.texts(), bus.topics()["jobs"]["count"]) == (["8", "9", "10"], 3)


def test_a_discarded_letter_stays_gone_though_a_publish_came_during_the_drain(bus, monkeypatch):
    queue = Queue(bus, topics=["jobs"])
    publish(bus, "1")
    queue.nack(queue.receive(), dead=True)
    once_before(monkeypatch, FileWriter, "append", lambda: publish(bus, "2"))
    queue.post("discard")
    bus.crash()
    assert (queue.dead(), queue.info("dead")) == ([], (0,))


def test_an_erasure_spares_the_dead_letter_of_a_later_message(bus, monkeypatch):
    queue = Queue(bus, topics=["jobs"])

    def meanwhile():
        publish(bus, "later")
        queue.nack(queue.receive(), dead=True)

    once_before(monkeypatch, Eraser, "finish", meanwhile)
    bus.call("DELETE", "/v1/topics/jobs")
    assert texts(queue.dead()) == bus.texts() == ["later"]


def test_a_message_that_dies_again_during_its_redrive_still_holds_its_key(bus, monkeypatch):
    queue = Queue(bus, mode="key_shared")
    publish(bus, "a1", "a2")
    queue.nack(queue.receive(limit=1), dead=True)
    once_before(
        monkeypatch, Eraser, "finish", lambda: queue.nack(queue.receive(limit=1), dead=True)
    )
    queue.post("redrive")
    assert (queue.drain(), queue.info("dead")) == ([], (1,))


def test_a_message_whose_burial_was_cut_short_is_buried_after_a_crash(bus, monkeypatch):
    queue = Queue(bus)
    publish(bus, "1")
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "_bury", lambda *_: False)
        queue.nack(queue.receive(), dead=True)
        bus.crash()
    bus.tick(1)
    assert texts(queue.dead()) == ["1"]


def test_an_erasure_that_waits_for_a_pinned_file_lets_others_read_it(bus):
    publish(bus, "a1", "b1")
    bus.restart()
    catalog = bus.core.log.catalog
    with catalog.pins.reading(list(catalog)):
        erasing = gevent.spawn(bus.call, "POST", "/v1/erase", {"key": "a"})
        while not catalog.pins._writers:
            gevent.sleep(0.01)
        with gevent.Timeout(30):
            assert bus.texts() == ["a1", "b1"]
    assert (erasing.get()["count"], bus.texts()) == (1, ["b1"])


def test_one_locked_file_does_not_stop_other_stores(bus):
    bus.publish("a")
    bus.close()
    hold = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print(); input()"
    command = [sys.executable, "-uc", hold, next(bus.root.rglob("*.duckdb"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        bus.restart()
        bus.batch([{"topic": "a"}, {"topic": "b"}])
        with pytest.raises(StorageFailedError):
            bus.tick(60)
        assert [file["count"] for file in bus.files(store="b")] == [1]
        holder.communicate(b"\n")
