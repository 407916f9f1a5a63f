"""The stores that this and earlier versions made, kept in stores/."""

import json
import tarfile
from contextlib import closing

import pytest

from bus_core.statements import migrations
from tests.harness import LocalBus
from tests.recovery import harm
from tests.recovery.make_store import LARGE, RICH, STORES
from tests.subscriptions.queues import Queue


def assert_includes(found, expected):
    """A later version may add fields."""
    assert [{name: f[name] for name in e} for f, e in zip(found, expected, strict=True)] == expected


@pytest.mark.parametrize("version", range(1, len(migrations()) + 1))
def test_a_store_of_each_version_opens_with_all_that_it_held(version, tmp_path, clock):
    with tarfile.open(STORES / f"version-{version}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (path := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    expected = json.loads((tmp_path / "expected.json").read_text())
    clock.advance(61)
    with closing(LocalBus(tmp_path / "bus", clock)) as bus:
        assert {file["state"] for file in expected["files"]} == {"sealed", "active"}
        assert bus.status()["unarchived"] == 3
        assert_includes(bus.files(), expected["files"])
        assert_includes(bus.read(payload="base64"), expected["messages"])
        assert_includes(bus.topics().values(), list(expected["topics"].values()))
        assert bus.texts(start=expected["cursor"]) == ["a2", "b2", "a3", "c1", LARGE]
        assert bus.http.get(f"/v1/reports/traffic/{harm.DAY}").data == harm.parquet()

        assert bus.batch([RICH])["duplicates"] == 1
        assert (
            bus.batch([{"topic": "a", "text": "a3"}], producer="p", batch=1) == expected["answer"]
        )

        work, keyed = Queue(bus), Queue(bus, "keyed")
        assert work.ack([{"receipt": expected["receipt"]}]) == (1, 0)
        owed = [(message["seq"], message["attempt"]) for message in work.receive()]
        assert owed == [(3, 2), *((message["seq"], 1) for message in expected["messages"][3:])]
        assert_includes(keyed.dead(), expected["dead"])
        assert keyed.receive() == []
        keyed.post("redrive")
        assert [message["id"] for message in keyed.receive()] == ["only-once", "second"]

        assert bus.publish("a")["topic_seq"] == 4
        bus.rotate()
        assert bus.call("POST", "/v1/verify")["damaged"] == []
