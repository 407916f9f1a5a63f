"""Tags can outweigh payloads, so whatever bounds memory must count them.

The bounds are scaled down here: a megabyte stands for tens.
"""

import pytest

from bus_core import wire
from bus_core.log import duckfile, files, reader, rewriter, windows
from bus_core.patterns import Patterns
from bus_core.query import scans
from bus_core.query.protocol import FilePart
from bus_core.recovery.rebuild import rebuild
from tests.subscriptions.queues import Queue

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
    [file] = [file for file in bus.core.log.catalog if not file.store.system]
    part = FilePart("", "", COUNT, file.contents.payload_bytes, file.contents.envelope, None, True)
    assert 500 < scans.batch_rows([part], ["tags"]) < 530
    query = "SELECT sum(strlen(tags['d'])) FROM messages"
    answer = bus.core.sql.run(query, visible=Patterns.parse(["t0"]), form=wire.JSON)
    assert b"[[2400000]]" in answer.body
