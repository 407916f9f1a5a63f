"""Reading ahead of a reader that comes back for more."""

import gevent
import pytest

from bus_core.errors import StorageFailedError
from bus_core.log import windows

TEXTS = [str(n) for n in range(100)]


@pytest.fixture
def history(bus, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_ROWS", 10)
    bus.batch([{"topic": "t", "text": text} for text in TEXTS])
    bus.rotate()
    bus.restart()
    return bus.core.log.reader.history


def test_each_window_is_loaded_once_and_two_at_a_time_for_a_fast_reader(bus, history, monkeypatch):
    load, begun, loading, most = history._load, [], set(), []

    def slow(scan, after, *more):
        begun.append(after)
        loading.add(after)
        window = load(scan, after, *more)
        gevent.sleep(0.05)
        most.append(len(loading))
        loading.remove(after)
        return window

    monkeypatch.setattr(history, "_load", slow)
    assert bus.texts(limit=10) == TEXTS
    assert (begun, max(most)) == (list(range(0, 100, 10)), 2)


def test_a_reader_does_not_wait_for_a_read_ahead_that_failed(bus, history, monkeypatch):
    load = history._load

    def failing_ahead(scan, after, *ends_at):
        if ends_at:
            gevent.sleep(0.01)
            raise StorageFailedError("Once.")
        return load(scan, after)

    monkeypatch.setattr(history, "_load", failing_ahead)
    assert bus.texts(limit=10) == TEXTS
