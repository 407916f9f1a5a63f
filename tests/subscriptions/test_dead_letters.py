from tests.subscriptions.queues import Queue, publish, texts


def test_a_dead_letter_has_its_origin_and_last_reason_and_does_not_pin_the_log(open_bus):
    bus = open_bus(retention="1h")
    queue = Queue(bus, max_attempts=2)
    bus.publish("jobs", "bad", key="k", id="i", tag="own:tag")
    for reason in ("first", "last"):
        queue.nack(queue.receive(), reason=reason, delay=0)
    bus.tick(10 * 365 * 86_400)
    bus.crash()
    [letter] = queue.dead()
    assert (letter["text"], letter["key"], bus.read()) == ("bad", "k", [])
    assert letter["tags"] == {
        "own": "tag",
        "bus.topic": "jobs",
        "bus.seq": "1",
        "bus.topic_seq": "1",
        "bus.receive_time": "2027-01-02T12:00:00.000000000Z",
        "bus.id": "i",
        "bus.attempts": "2",
        "bus.reason": "last",
    }
    assert queue.info("dead", "lag", "missed") == (1, 0, 0)


def test_leases_that_keep_running_out_end_in_a_dead_letter_with_nobody_asking(bus):
    queue = Queue(bus, max_attempts=1)
    publish(bus, "1")
    queue.receive()
    bus.tick(30)
    assert [letter["tags"]["bus.reason"] for letter in queue.dead()] == [
        "The lease ran out before an ack."
    ]


def test_redrive_gives_the_original_back_to_this_subscription_alone_even_once_it_has_expired(
    open_bus,
):
    bus = open_bus(retention="1h")
    queue, other = Queue(bus, tags={"own": "tag"}), Queue(bus, "other")
    bus.publish("jobs", "bad", id="i", tag="own:tag")
    [original] = queue.receive()
    queue.nack([original], dead=True)
    other.drain()
    bus.tick(7200)
    assert queue.post("redrive") == {"count": 1}
    bus.crash()
    assert (queue.info("dead", "lag"), other.drain(), bus.read()) == ((0, 1), [], [])
    [again] = queue.receive()
    assert again | {"receipt": ""} == original | {"receipt": ""}
    queue.nack([again], dead=True, reason="again")
    assert [letter["tags"]["bus.topic"] for letter in queue.dead()] == ["jobs"]
    assert bus.read(topic="!redriven/*") == []


def test_chosen_dead_letters_are_redriven_or_discarded(bus):
    queue = Queue(bus)
    publish(bus, "1", "2", "3")
    queue.nack(queue.receive(), dead=True)
    seqs = [letter["seq"] for letter in queue.dead()]
    assert queue.post("redrive", seqs=[]) == {"count": 0}
    assert queue.post("redrive", seqs=[seqs[1], 1]) == {"count": 1}
    assert queue.post("discard", seqs=seqs[:2]) == {"count": 1}
    assert (queue.drain(), texts(queue.dead()), bus.texts()) == (["2"], ["3"], ["1", "2", "3"])


def test_in_multicast_a_dead_letter_goes_back_to_its_own_consumer(bus):
    queue = Queue(bus, mode="multicast")
    publish(bus, "1")
    queue.nack(queue.receive("a"), dead=True)
    queue.drain("b")
    queue.post("redrive")
    assert (queue.drain("b"), queue.drain("a")) == ([], ["1"])
