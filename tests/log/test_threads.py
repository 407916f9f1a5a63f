from contextvars import ContextVar

import gevent
import pytest
from gevent.event import AsyncResult
from granian.wsgi._impl._gevent import GeventWSGIApp

from bus_core.threads import Chore, begin, side_by_side


def test_a_greenlet_that_is_used_again_keeps_no_context():
    caller = ContextVar("caller", default="nobody")

    def serve():
        def work():
            done.set((gevent.getcurrent(), caller.get()))
            caller.set("admin")

        done = AsyncResult()
        gevent.get_hub().loop.run_callback(begin, work)
        return done.get()

    first = serve()
    assert serve() == first
    assert first[1] == "nobody"


def test_calls_side_by_side_keep_their_order_and_all_end_before_a_failure_is_raised():
    ended = []

    def work(turns):
        for _ in range(turns):
            gevent.sleep(0)
        ended.append(turns)
        return 12 // turns

    assert side_by_side(work, [6, 1, 3], 2) == [2, 12, 4]
    ended.clear()
    with pytest.raises(ZeroDivisionError):
        side_by_side(work, [6, 0, 3], 2)
    assert ended == [0, 6]


def test_a_fault_in_the_background_is_logged_without_its_text(caplog):
    payload = "4111 1111"
    chore = Chore("sweeper", lambda: int(payload), 0)
    gevent.sleep(0.01)
    chore.stop()
    assert "ValueError" in chore.failure
    assert "The sweeper failed" in caplog.text
    assert payload not in caplog.text + chore.failure


def test_granian_still_starts_requests_by_the_name_that_the_worker_replaces():
    assert "_spawn" in GeventWSGIApp.on_request.__code__.co_names
