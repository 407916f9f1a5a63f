"""Backups and restores, in this process, so that each step can be interrupted."""

import itertools
import tomllib
from contextlib import contextmanager

import gevent
import pytest

from bus_core.client import calls as client_calls
from bus_core.client.protocol import Answer, refusal
from bus_core.disk import locked
from bus_core.errors import (
    CannotStartError,
    ConflictError,
    DiskFullError,
    FileDamagedError,
    NotFoundError,
)
from bus_core.log import spool
from bus_core.recovery.backup import back_up
from bus_core.recovery.backup_folder import BackupFolder
from bus_core.recovery.restore import restore
from bus_core.recovery.verify import verify
from bus_core.settings import load_settings
from tests.harness import LocalBus
from tests.recovery import harm
from tests.recovery.harm import ACTIVE, ALL, DAY, REPORT, SEALED, furnish, notices, send
from tests.subscriptions.queues import Queue, texts


class Caller:
    """A client of a LocalBus. `meanwhile` runs before each download."""

    def __init__(self, bus, meanwhile=lambda: None):
        self.bus, self.meanwhile = bus, meanwhile

    def _answer(self, call):
        response = self.bus.http.open(call.target, method=call.method, data=call.body)
        with response:
            answer = Answer(response.status_code, {}, response.data)
        if answer.status >= 300:
            raise refusal(answer)
        return answer

    def send(self, call):
        return call.parse(self._answer(call))

    def save(self, call, path):
        self.meanwhile()
        path.write_bytes(self._answer(call).body)

    def status(self):
        return self.send(client_calls.status())


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backup"


@pytest.fixture
def restored(tmp_path, folder, clock):
    numbers = itertools.count()

    @contextmanager
    def open_(source=folder):
        restore(source, root := tmp_path / f"restored{next(numbers)}")
        assert verify(root).damaged == []
        bus = LocalBus(root, clock)
        yield bus
        bus.close()

    return open_


def test_a_restore_has_everything_and_leaves_the_backup_untouched(open_bus, folder, restored):
    given = {"retention": "90d", "stores": [{"name": "s", "topics": ["s"], "max_bytes": "1GiB"}]}
    bus = open_bus(utc_offset="+01:00", subscriptions=[{"name": "declared"}], **given)
    queue = furnish(bus)
    dead, acked, leased = queue.receive(limit=3)
    queue.nack([dead], dead=True)
    queue.ack([acked])
    send(bus, "a5")
    back_up(Caller(bus), folder)
    assert list((bus.root / "snapshots").iterdir()) == []
    before = harm.checksums(folder)
    with restored() as new:
        assert (new.read(), new.topics()) == (bus.read(), bus.topics())
        assert new.call("GET", "/v1/reports") == bus.call("GET", "/v1/reports")
        assert new.http.get(f"/v1/reports/traffic/{DAY}").data == harm.parquet()
        again = Queue(new)
        assert (texts(again.dead()), again.ack([leased])) == (["a1"], (1, 0))
        assert again.drain() == [*ALL[3:], "a5"]
        settings = load_settings(config=new.root / "bus.toml", environ={})
        assert settings == load_settings(bus.settings | {"store_root": str(new.root)}, environ={})
        assert "max_waiters" not in tomllib.loads((new.root / "bus.toml").read_text())
        new.rotate()
    assert harm.checksums(folder) == before


def test_a_backup_has_the_large_commits_that_left_the_journal_while_it_was_taken(
    bus, folder, restored, monkeypatch
):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 1)
    bus.publish("a", first := "1" * spool.WORTH_SPOOLING)
    run = bus.core.snapshots._thread.run

    def run_late(*arguments):
        monkeypatch.setattr(bus.core.snapshots._thread, "run", run)
        bus.rotate()
        bus.publish("a", "2" * spool.WORTH_SPOOLING)
        return run(*arguments)

    monkeypatch.setattr(bus.core.snapshots._thread, "run", run_late)
    back_up(Caller(bus), folder)
    with restored() as new:
        assert new.texts() == [first]


def test_nothing_from_beyond_the_backup_skips_a_message(bus, folder, restored):
    queue = furnish(bus)
    queue.drain()
    within = bus.page()["cursor"]
    back_up(Caller(bus), folder)
    send(bus, "a-lost")
    beyond, receipts = bus.page()["cursor"], queue.receive()
    with restored() as one, restored() as other:
        for new in (one, other):
            send(new, "a5", "a6")
            assert new.page(409, start=beyond)["code"] == "foreign_cursor"
            assert new.texts(start=within) == texts(Queue(new).receive()) == ["a5", "a6"]
            assert Queue(new).ack(receipts) == (0, 1)
        assert other.page(409, start=one.page()["cursor"])["code"] == "foreign_cursor"


def test_a_sealed_file_is_copied_once_and_again_only_if_its_copy_rots(bus, folder):
    furnish(bus)
    bus.rotate()
    [part] = [p for p in back_up(Caller(bus), folder).manifest.parts if p.path == SEALED]
    send(bus, "b5")
    assert back_up(Caller(bus), folder).copied == 1
    harm.flip(BackupFolder(folder).file(part))
    assert [found.path for found in verify(folder).damaged] == [SEALED]
    with pytest.raises(FileDamagedError, match=SEALED):
        restore(folder, folder.with_name("new"))
    done = back_up(Caller(bus), folder)
    assert verify(folder).damaged == []
    assert len(list((folder / "files").iterdir())) == len(done.manifest.parts)


def test_what_happens_during_a_backup_is_not_in_it(bus, folder, restored):
    queue = furnish(bus)

    def meanwhile():
        send(bus, "a+")
        queue.drain()
        bus.tick(60)
        bus.call("POST", "/v1/prune", {"store": "b", "before": "1s"})
        bus.http.delete(f"/v1/reports/traffic/{DAY}")

    back_up(Caller(bus, meanwhile), folder)
    with restored() as new:
        assert new.texts() == Queue(new).drain() == ALL


def test_a_snapshot_of_a_bus_that_archives_and_expires_all_the_time_is_whole(
    open_bus, folder, restored
):
    store = {"name": "{topic}", "topics": ["*"], "max_messages": 6, "when_full": "drop_oldest"}
    bus, working = open_bus(stores=[store]), True

    def work():
        for number in itertools.takewhile(lambda _: working, itertools.count(1)):
            send(bus, f"a{number}", f"b{number}")
            bus.tick(60)
            if number % 3 == 0:
                bus.rotate()

    worker = gevent.spawn(work)
    for _ in range(4):
        gevent.sleep(0.15)
        last = back_up(Caller(bus), folder).manifest.last_seq // 2
        with restored() as new:
            numbers = range(max(last - 5, 1), last + 1)
            assert new.texts() == [f"{topic}{number}" for number in numbers for topic in "ab"]
    working = False
    worker.get()


def test_an_erasure_ends_a_snapshot_and_the_backup_takes_another(bus, folder, restored):
    furnish(bus)
    erasures = [{"topics": ["a"]}]
    back_up(Caller(bus, lambda: erasures and bus.call("POST", "/v1/erase", erasures.pop())), folder)
    with restored() as new:
        assert new.texts() == ["b1", "b2", "b3", "b4"]


def test_an_abandoned_snapshot_is_dropped(bus):
    for _ in range(3):
        bus.call("POST", "/v1/snapshots")
    assert len(list((bus.root / "snapshots").iterdir())) == 2
    bus.clock.advance(3601)
    bus.core.snapshots.drop_idle()
    assert list((bus.root / "snapshots").iterdir()) == []


@pytest.mark.parametrize("path", [SEALED, ACTIVE, REPORT])
def test_damage_is_never_backed_up(bus, folder, path):
    furnish(bus)
    harm.flip(bus.root / path)
    with pytest.raises(FileDamagedError):
        back_up(Caller(bus), folder)
    assert path in notices(bus)[0]
    assert not BackupFolder(folder).exists()


def test_a_good_copy_in_the_backup_stands_in_for_a_damaged_file(bus, folder, restored):
    furnish(bus)
    back_up(Caller(bus), folder)
    (bus.root / SEALED).unlink()
    bus.restart()
    back_up(Caller(bus), folder)
    with restored() as new:
        assert (new.texts(), notices(new)) == (ALL, [])


def test_wrong_folders_are_refused_and_left_as_they_are(open_bus, folder, tmp_path):
    bus, other = open_bus(), open_bus(min_free_disk="1000TiB")
    back_up(Caller(bus), folder)
    before = harm.checksums(folder)
    for attempt, cause in (
        (lambda: back_up(Caller(other), folder), "another bus"),
        (lambda: back_up(Caller(bus), tmp_path), "other files"),
        (lambda: restore(folder, tmp_path), "not empty"),
        (lambda: restore(folder, folder / "new"), "inside the backup"),
    ):
        with pytest.raises(ConflictError, match=cause):
            attempt()
    with locked(folder, shared=True), pytest.raises(ConflictError, match="Another process"):
        back_up(Caller(bus), folder)
    with pytest.raises(NotFoundError, match="no finished backup"):
        restore(bus.root, tmp_path / "new")
    with pytest.raises(DiskFullError, match="A backup needs"):
        back_up(Caller(other), tmp_path / "second")
    assert harm.checksums(folder) == before
    harm.flip(folder / "backup.json")
    with pytest.raises(FileDamagedError, match=r"backup\.json is damaged"):
        verify(folder)


def test_a_crash_at_any_step_of_a_backup_leaves_the_old_or_the_new(
    bus, folder, restored, monkeypatch
):
    furnish(bus)
    back_up(Caller(bus), folder)
    send(bus, "a5")
    bus.tick(60)
    with harm.images(monkeypatch, folder) as crashes:
        back_up(Caller(bus), folder)
    outcomes = []
    for image in crashes:
        with restored(image) as new:
            outcomes.append(tuple(new.texts()))
        back_up(Caller(bus), image)
        assert verify(image).damaged == []
    assert len(crashes) > 6
    assert list(dict.fromkeys(outcomes)) == [tuple(ALL), (*ALL, "a5")]


def test_a_crash_at_any_step_of_a_restore_leaves_nothing_that_starts_unfinished(
    bus, folder, clock, monkeypatch
):
    furnish(bus)
    back_up(Caller(bus), folder)
    with harm.images(monkeypatch, root := folder.with_name("new")) as crashes:
        restore(folder, root)
    *unfinished, finished = [image for image in crashes if set(harm.checksums(image)) - {"lock"}]
    assert len(unfinished) > 6
    for image in unfinished:
        with pytest.raises(CannotStartError, match="did not finish"):
            LocalBus(image, clock)
        assert verify(image).damaged
        restore(folder, image)
    for image in [*unfinished, finished]:
        new = LocalBus(image, clock)
        assert (new.texts(), new.status()["epoch"] != 1) == (ALL, True)
        new.close()
