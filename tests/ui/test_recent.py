import random

import pytest

from bus_core.log.filter import Filter
from bus_core.log.recent import Span, newest
from bus_core.patterns import Patterns


@pytest.mark.parametrize("seed", range(2))
def test_paging_back_gives_a_forward_read_reversed_wherever_messages_are_kept(bus, seed):
    chance = random.Random(seed)
    for part in range(4):
        topics = chance.choices(["a.1", "a.2", "b", "rare"], [40, 40, 19, 1], k=150)
        keys = chance.choices("xyz", k=150)
        bus.batch([{"topic": t, "key": k, "text": t} for t, k in zip(topics, keys, strict=True)])
        if part == 1:
            bus.call("POST", "/v1/erase", {"topics": ["a.2"], "key": "x"})
        if part < 3:
            bus.rotate()
            bus.restart()
    for _ in range(12):
        topic, key = chance.choice(["*", "a.*", "b", "rare", "none"]), chance.choice([None, "x"])
        after, through = sorted(chance.sample(range(601), 2))
        limit, patience = chance.choice([7, 50]), chance.choice([0, 60])
        wanted, rest, found = Filter(Patterns.parse([topic]), key=key), Span(after, through), []
        while rest:
            page = newest(bus.core.log, wanted, rest, limit, patience)
            assert len(page.messages) <= limit
            found += [(message.seq, message.text) for message in page.messages]
            rest = page.unsearched
        forward = bus.read(
            topic=topic, key=key, start=f"seq:{after + 1}", until=f"seq:{through + 1}"
        )
        assert found[::-1] == [(message["seq"], message["text"]) for message in forward]


def test_topics_that_the_caller_may_not_see_are_left_out(bus):
    bus.batch([{"topic": "open"}, {"topic": "secret"}])
    found = newest(bus.core.log, Filter(visible=Patterns.parse(["open"])), Span(0, 2), 10, 60)
    assert [message.topic for message in found.messages] == ["open"]
