"""Tags can outweigh payloads, so whatever bounds memory must count them.

The bounds are scaled down here: a megabyte stands for tens.
"""

import os
from itertools import product
from random import Random

import pytest

from bus_core import wire
from bus_core.log import archiver, duckfile, files, reader, rewriter, windows
from bus_core.log.filter import Filter
from bus_core.patterns import Patterns
from bus_core.query import scans
from bus_core.query.protocol import FilePart
from bus_core.recovery.rebuild import rebuild
from bus_core.schema import COLUMNS
from bus_core.subscriptions import ledger
from tests.subscriptions.queues import Queue, texts

BOUND = 1 << 20
COUNT = 600
EACH = {"name": "{topic}", "topics": ["*"]}
TEXTS = [str(n) for n in range(COUNT)]


def tagged(numbers, topics=1):
    return [
        {"topic": f"t{n % topics}", "text": str(n), "tags": dict.fromkeys("abcd", f"{n:04}" * 1000)}
        for n in numbers
    ]


@pytest.fixture
def fetched(monkeypatch):
    """The bytes of each table that DuckDB gives."""
    for module, name in (
        (windows, "WINDOW_BYTES"),
        (reader, "_MOST_ENVELOPE_BYTES"),
        (rewriter, "PIECE_BYTES"),
        (files, "PIECE_BYTES"),
    ):
        monkeypatch.setattr(module, name, BOUND)
    monkeypatch.setattr(duckfile, "_VECTOR", 16)
    sizes, fetch = [], duckfile._fetch

    def measured(*arguments):
        sizes.append((rows := fetch(*arguments)).nbytes)
        return rows

    monkeypatch.setattr(duckfile, "_fetch", measured)
    return sizes


def fill(bus, topics=1):
    bus.batch(tagged(range(COUNT), topics))
    bus.rotate()
    bus.restart()


@pytest.mark.parametrize("topics", [1, 30])
def test_files_are_read_in_bounded_windows_and_pages(open_bus, fetched, topics):
    bus = open_bus(stores=[EACH])
    fill(bus, topics)
    assert len(bus.http.get("/v1/messages", headers={"Accept": wire.ARROW}).data) < 3 * BOUND
    assert bus.texts() == TEXTS
    assert Queue(bus, topics=["*"]).drain() == TEXTS
    assert max(fetched) < 1.1 * BOUND


def test_a_page_from_memory_is_bounded(bus, fetched):
    for first in range(0, COUNT, 20):
        bus.batch(tagged(range(first, first + 20)))
    assert len(bus.page()["messages"]) == 80
    assert bus.texts() == TEXTS
    assert not fetched


@pytest.mark.parametrize("topics", [1, 30])
def test_erasing_and_pruning_read_in_bounded_pieces(open_bus, fetched, topics):
    bus = open_bus(stores=[EACH])
    fill(bus, topics)
    assert bus.call("POST", "/v1/erase", {"tags": {"a": "0300" * 1000}})["count"] == 1
    assert bus.texts() == TEXTS[:300] + TEXTS[301:]
    bus.restart(stores=[EACH | {"max_messages": 1, "when_full": "drop_oldest"}])
    bus.tick()
    assert bus.texts() == TEXTS[-topics:]
    assert max(fetched) < 1.1 * BOUND


def test_a_rebuilt_state_knows_of_long_tags(bus, fetched):
    fill(bus)
    bus.close()
    rebuild(bus.root)
    bus._open()
    assert bus.texts() == TEXTS
    assert max(fetched) < 1.1 * BOUND


@pytest.mark.usefixtures("fetched")
def test_row_groups_with_long_tags_are_not_merged_without_end(bus):
    for first in range(0, COUNT, 50):
        bus.batch(tagged(range(first, first + 50)))
        bus.core.log.archiver.drain()
    [file] = bus.rotate()
    groups = (
        "SELECT sum(count) FROM pragma_storage_info('file.messages') "
        "WHERE column_path = '[0]' GROUP BY row_group_id"
    )
    assert max(duckfile.run(bus.root / file["path"], groups)) == (100,)


def test_a_relayed_query_takes_long_tags_in_bounded_batches(bus):
    bus.batch([*tagged(range(COUNT)), {"topic": "t0.hidden", "text": ""}])
    bus.rotate()
    [held] = [file.contents for file in bus.core.log.catalog if not file.store.system]
    part = FilePart("", "", COUNT, held.payload_bytes, held.envelope_bytes, None, True)
    assert 500 < scans.batch_rows([part], ["tags"]) < 530
    query = "SELECT sum(strlen(tags['d'])) FROM messages"
    answer = bus.core.sql.run(query, visible=Patterns.parse(["t0"]), form=wire.JSON)
    assert b"[[2400000]]" in answer.body


def test_one_wide_row_does_not_shrink_the_windows_of_the_others(bus, fetched):
    bus.batch(tagged([0]))
    bus.core.log.archiver.drain()
    bus.batch([{"topic": "t0", "text": ""}] * 5000)
    bus.rotate()
    bus.restart()
    windows_read = bus.core.log.reader.scan(windows.Scan(Filter(), 5001), 0)
    assert [len(window.batch) for window in windows_read] == [5001]


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_widths_is_scanned_whole_and_in_bounds(open_bus, fetched, monkeypatch, seed):
    random, sent = Random(seed), []
    monkeypatch.setattr(windows, "WINDOW_BYTES", bound := 40_000)
    monkeypatch.setattr(windows, "WINDOW_ROWS", random.choice([50, 1000]))
    bus = open_bus(stores=[EACH])
    for _ in range(12):
        topic, wide = f"t{random.randrange(5)}", random.choice([0, 0.05, 1])
        batch = [
            {
                "topic": random.choice([topic] * 9 + ["t0"]),
                "tags": {"long": "x" * 4000} if random.random() < wide else {"short": "y"},
                "text": "z" * random.choice([0] * 20 + [9000]),
            }
            for _ in range(random.choice([1, 2, 40, 150]))
        ]
        sent += batch
        bus.batch(batch)
        if random.random() < 0.5:
            bus.rotate()
    bus.rotate()
    bus.restart()
    shapes = (COLUMNS, ("seq", "size", "key"), ("seq", "size", "tags"))
    for columns, topic, tags in product(shapes, ["*", "t1", "t3"], [{}, {"long": "x" * 4000}]):
        wanted = Filter(Patterns.parse([topic]), tuple(tags.items()))
        scan = windows.Scan(wanted, len(sent), columns=columns)
        batches = [window.batch for window in bus.core.log.reader.scan(scan, 0)]
        assert [seq for batch in batches for seq in batch["seq"].to_pylist()] == [
            seq
            for seq, message in enumerate(sent, 1)
            if topic in ("*", message["topic"]) and tags.items() <= message["tags"].items()
        ]
        assert all(batch.nbytes <= bound for batch in batches)


def test_damage_that_is_met_while_rows_are_weighed_is_known_as_damage(bus):
    random = Random(0)
    tags = ({"a": random.randbytes(100).hex()} for _ in range(50_000))
    bus.batch([{"topic": "t", "text": "", "tags": each} for each in tags])
    [file] = bus.rotate()
    bus.restart()
    was = (path := bus.root / file["path"]).stat()
    with path.open("r+b") as opened:
        opened.seek(file["bytes"] // 2)
        opened.write(b"damage")
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert bus.page(500, limit=50_000)["code"] == "file_damaged"


def test_a_burial_counts_the_reasons_that_it_adds(bus, monkeypatch):
    monkeypatch.setattr(ledger, "_LETTERS_BYTES", BOUND)
    bus.batch([{"topic": "t", "text": text} for text in TEXTS])
    queue = Queue(bus, topics=["t"])
    queue.nack(queue.receive(), dead=True, reason="x" * 4000)
    assert texts(queue.dead()) == TEXTS
    assert max(block.nbytes for block in bus.core.log.journal.tail.blocks) < 1.1 * BOUND


def test_a_block_that_fills_the_tail_alone_is_written_out_whole(open_bus, monkeypatch):
    monkeypatch.setattr(archiver, "PRESSURE_BYTES", BOUND)
    bus = open_bus(max_file_size="4MiB")
    bus.batch(tagged(range(COUNT)))
    bus.tick()
    bus.tick()
    assert bus.core.log.archiver.archived_seq >= COUNT
