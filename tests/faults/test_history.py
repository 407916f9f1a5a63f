import copy

import pytest

from tests.faults.history import record, violations

pytestmark = pytest.mark.xdist_group("history")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return record(tmp_path_factory.mktemp("history"), kills=6, seed=1)


def test_every_promise_holds_through_random_kills(history):
    assert history.acknowledged
    assert history.unknown
    assert list(violations(history)) == []


def lose(history):
    _, first = next(batch for batch in history.acknowledged if batch[0][0].topic == "kept.a")
    history.final = [message for message in history.final if message.seq != first]


def undo_an_ack(history):
    seq, confirmed = next(iter(history.acked["shared"].items()))
    history.delivered["shared"].append((seq, confirmed + 1))


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lose, "an acknowledged message is missing"),
        (undo_an_ack, "a confirmed ack was undone"),
        (lambda history: history.seen.append((history.final[0].seq, b"?")), "a seq changed"),
        (lambda history: history.final.append(history.final[0]), "a message is there twice"),
        (lambda history: history.refused.append(history.final[:1]), "a refused message is there"),
    ],
)
def test_the_checker_sees_a_broken_promise(history, spoil, named):
    spoil(spoiled := copy.deepcopy(history))
    assert any(found.startswith(named) for found in violations(spoiled))
