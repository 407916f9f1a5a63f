"""Large commits, whose bodies are kept in files beside the state."""

import os

import gevent
import pytest

from bus_core.errors import CannotStartError
from bus_core.log import spool
from bus_core.recovery.rebuild import rebuild
from bus_core.recovery.verify import verify
from tests.log.test_erase import SECRET, traces
from tests.recovery.harm import kill


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 2 * spool.WORTH_SPOOLING)


def send(bus, count, topic="t"):
    texts = [os.urandom(spool.WORTH_SPOOLING // 2).hex() for _ in range(count)]
    for text in texts:
        bus.publish(topic, text)
    return texts


def segments(bus):
    return sorted(path.name for path in bus.root.glob("journal/*"))


def test_files_are_used_again_only_when_their_messages_are_archived(bus):
    texts = send(bus, 5)
    bus.crash()
    texts += send(bus, 3)
    assert segments(bus) == ["0", "1", "2", "3", "4"]
    bus.tick(60)
    bus.tick(1)
    texts += send(bus, 9)
    assert len(segments(bus)) == 5
    bus.crash()
    assert bus.texts() == texts


def test_a_rotation_and_a_stop_give_the_room_back(bus):
    texts = send(bus, 3) + ["x" * 100_000] * 12
    for text in texts[3:]:
        bus.publish("t", text)
    bus.rotate()
    assert segments(bus) == []
    assert sum(path.stat().st_size for path in bus.root.glob("state.*")) < 300_000
    texts += send(bus, 3)
    bus.restart()
    assert (segments(bus), bus.texts()) == ([], texts)


def test_an_erasure_reaches_bodies_that_have_left_the_journal(bus):
    bus.publish("secret", SECRET * spool.WORTH_SPOOLING)
    bus.tick(60)
    late = []
    # These are committed while the erasure is under way, so they are still in the journal.
    scrub = bus.core.log.journal.scrub
    bus.core.log.journal.scrub = lambda: late.extend(send(bus, 1)) or scrub()
    assert "0" in traces(bus)
    bus.call("DELETE", "/v1/topics/secret")
    assert traces(bus) == []
    bus.crash()
    assert bus.texts() == late


@pytest.mark.parametrize("harm", ["missing", "short", "flipped"])
def test_a_damaged_body_stops_the_start_and_a_rebuild_keeps_the_others(bus, harm):
    texts = send(bus, 3)
    kill(bus)
    content = (path := bus.root / "journal/1").read_bytes()
    path.unlink()
    if harm != "missing":
        path.write_bytes(content[:-1] + (b"" if harm == "short" else bytes([content[-1] ^ 1])))
    assert "block that ends at seq 3" in verify(bus.root).damaged[0].cause
    with pytest.raises(CannotStartError, match="block that ends at seq 3"):
        bus.restart()
    assert (rebuild(bus.root).old_state / "journal/0").exists()
    bus.restart()
    assert bus.texts() == texts[:2]


def test_commits_that_fail_take_no_more_room_than_one(bus):
    texts = send(bus, 1)
    refuse = "CREATE TEMP TRIGGER no BEFORE INSERT ON journal BEGIN SELECT RAISE(ABORT, 'no'); END"
    bus.core.state.execute(refuse)
    for _ in range(8):
        bus.publish("t", "x" * spool.WORTH_SPOOLING, status=503)
    bus.core.state.execute("DROP TRIGGER no")
    texts += send(bus, 1)
    assert segments(bus) == ["0"]
    bus.crash()
    assert bus.texts() == texts


def test_an_erasure_waits_while_a_backup_copies_the_journal(bus):
    bus.publish("secret", SECRET * spool.WORTH_SPOOLING)
    with bus.core.log.journal.being_copied():
        erasing = gevent.spawn(bus.call, "DELETE", "/v1/topics/secret")
        erasing.join(0.5)
        assert (erasing.ready(), segments(bus)) == (False, ["0"])
    assert (erasing.get()["count"], traces(bus)) == (1, [])
