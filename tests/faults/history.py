"""Publishers, readers, subscribers, rotation and retention against a server killed at random.

python -m tests.faults.history KILLS [SEED]
"""

import contextlib
import itertools
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from bus_core import Draft
from bus_core.client import subscription_calls
from bus_core.client.batch import Batch
from bus_core.errors import InvalidMessageError, ShuttingDownError, UnreachableError
from tests.harness import Server

KEPT_BRIEFLY = 300
CONFIG = f"""
max_file_size = "256KiB"

[[stores]]
name = "brief"
topics = ["brief.*"]
max_messages = {KEPT_BRIEFLY}
when_full = "drop_oldest"

[[subscriptions]]
name = "shared"
topics = ["kept.*", "also.*"]
ack_timeout = 1
backoff = 0

[[subscriptions]]
name = "key_shared"
topics = ["kept.*", "also.*"]
mode = "key_shared"
ack_timeout = 1
backoff = 0
"""
MODES = ("shared", "key_shared")
TOPICS = ("kept.a", "kept.b", "also.c", "brief.d")
AWAY = (UnreachableError, ShuttingDownError)


@dataclass
class History:
    acknowledged: list = field(default_factory=list)
    """Each batch, with its first seq."""
    unknown: list = field(default_factory=list)
    refused: list = field(default_factory=list)
    seen: list = field(default_factory=list)
    """Each (seq, payload) that anyone was given."""
    followed: list = field(default_factory=list)
    """The seqs that one reader got, by one chain of cursors."""
    delivered: dict = field(default_factory=lambda: defaultdict(list))
    """By subscription: (seq, when the receive began)."""
    acked: dict = field(default_factory=lambda: defaultdict(dict))
    """By subscription and seq: when its ack was confirmed."""
    final: list = field(default_factory=list)


def publish(client, history, rng):
    drafts = [
        Draft(
            rng.choice(TOPICS),
            rng.choice("wxyz"),
            payload=rng.randbytes(rng.choice([16, 200, 8000])),
        )
        for _ in range(rng.choice([1, 1, 5, 60]))
    ]
    try:
        wrong = [Draft("wrong*")] if rng.random() < 0.1 else []
        history.acknowledged.append((drafts, client.publish_batch(drafts + wrong).first_seq))
    except InvalidMessageError:
        history.refused.append(drafts)
    except AWAY:
        history.unknown.append(drafts)
        raise


def follower(history):
    cursor = "earliest"

    def follow(client, _rng):
        nonlocal cursor
        page = client.page(start=cursor, wait=0.2)
        messages, cursor = page.messages(), page.cursor
        history.seen += [(message.seq, message.payload) for message in messages]
        history.followed += [message.seq for message in messages]
        return messages

    return follow


def replay(client, history, rng):
    start = rng.randint(0, client.status().last_seq)
    history.seen += [
        (m.seq, m.payload) for m in client.page(start=f"seq:{start}", limit=200).messages()
    ]
    time.sleep(0.1)


def consume(client, history, rng, mode):
    at, began = subscription_calls.Address(mode, rng.choice("pq")), time.monotonic()
    messages = list(Batch(at, client.send(subscription_calls.receive(at, 200, 0.1)), client.send))
    history.seen += [(message.seq, message.payload) for message in messages]
    history.delivered[mode] += [(message.seq, began) for message in messages]
    if (
        messages
        and not client.send(subscription_calls.ack(at, [m.receipt for m in messages])).stale
    ):
        history.acked[mode] |= dict.fromkeys((m.seq for m in messages), time.monotonic())


def rotate(client, rng):
    time.sleep(rng.random())
    client.rotate()


def record(folder, kills, seed):
    history, stop, rng = History(), threading.Event(), random.Random(seed)
    server, follow = Server(folder / "bus", config=CONFIG).start(), follower(history)

    def repeat(act, number, retry_for=0):
        own = random.Random(f"{seed}/{number}")
        with server.client(retry_for=retry_for) as client:
            while not stop.wait(0.02):
                with contextlib.suppress(*AWAY):
                    act(client, own)

    acts = [
        *[lambda client, own: publish(client, history, own)] * 3,
        *(lambda client, own, mode=mode: consume(client, history, own, mode) for mode in MODES * 2),
        lambda client, own: replay(client, history, own),
        follow,
        rotate,
    ]
    try:
        with ThreadPoolExecutor(len(acts)) as pool:
            # The first publisher retries until it is answered.
            jobs = [pool.submit(repeat, act, n, 0 if n else 120) for n, act in enumerate(acts)]
            try:
                for _ in range(kills):
                    time.sleep(rng.uniform(0.2, 1.5))
                    server.kill()
                    if rng.random() < 0.25:
                        server.spawn()
                        time.sleep(rng.uniform(0.3, 1.2))
                        server.kill()
                    server.start()
            finally:
                stop.set()
            for job in jobs:
                job.result()
        finish(server, history, follow, rng)
    finally:
        server.kill()
    return history


def finish(server, history, follow, rng):
    with server.client() as client:
        for mode in MODES:
            while client.subscription(mode).info().lag:
                consume(client, history, rng, mode)
        while follow(client, rng):
            pass
        history.final = list(client.read(follow=False))
        client.rotate()
        in_files = []
        for file in client.files():
            with duckdb.connect(server.root / file.path, read_only=True) as connection:
                query = "SELECT seq, payload FROM messages WHERE seq >= ?"
                in_files += connection.execute(query, [file.floor_seq]).fetchall()
    assert sorted(in_files) == [(message.seq, message.payload) for message in history.final]


def violations(history):
    contents = defaultdict(set)
    promised = [
        (seq, draft)
        for drafts, first in history.acknowledged
        for seq, draft in enumerate(drafts, first)
    ]
    final = {message.seq: message for message in history.final}
    stored = Counter(message.payload for message in history.final)
    for seq, payload in itertools.chain(
        history.seen,
        ((s, d.payload) for s, d in promised),
        ((s, m.payload) for s, m in final.items()),
    ):
        contents[seq].add(payload)
    brief = [seq for seq, message in final.items() if message.topic.startswith("brief")]
    floor = brief[0] if len(brief) == KEPT_BRIEFLY else 0
    kept = sorted(final.keys() - set(brief))
    for name, wrong in {
        "a seq changed its content": [
            seq for seq, payloads in contents.items() if len(payloads) > 1
        ],
        "an acknowledged message is missing": [
            seq
            for seq, draft in promised
            if seq not in final and not (draft.topic.startswith("brief") and seq < floor)
        ],
        "a message is there twice": [payload[:8] for payload, count in stored.items() if count > 1],
        "a refused message is there": [
            d for drafts in history.refused for d in drafts if stored[d.payload]
        ],
        "a part of a batch is there": [
            drafts
            for drafts in history.unknown
            if len({stored[d.payload] for d in drafts if not d.topic.startswith("brief")}) > 1
        ],
        "retention kept too much": brief[KEPT_BRIEFLY:],
        "a reader went back": [b for a, b in itertools.pairwise(history.followed) if b <= a],
        "a reader skipped a message": sorted(set(kept) - set(history.followed)),
        "topic_seq has a hole or a repeat": [
            b.seq
            for topic in TOPICS
            for a, b in itertools.pairwise(m for m in history.final if m.topic == topic)
            if b.topic_seq != a.topic_seq + 1
        ],
        "a message was never delivered": [
            seq for mode in MODES for seq in set(kept) - {seq for seq, _ in history.delivered[mode]}
        ],
        "a confirmed ack was undone": [
            seq
            for mode in MODES
            for seq, began in history.delivered[mode]
            if began > history.acked[mode].get(seq, began)
        ],
    }.items():
        if wrong:
            yield f"{name}: {str(wrong)[:300]}"


def main(kills, seed=0):
    with tempfile.TemporaryDirectory() as folder:
        history = record(Path(folder), kills, seed)
    found = list(violations(history))
    print(
        f"{kills} kills: {sum(len(drafts) for drafts, _ in history.acknowledged)} messages "
        f"acknowledged, {len(history.unknown)} batches in doubt, {len(history.refused)} refused, "
        f"{sum(map(len, history.acked.values()))} acks confirmed, {len(found)} violations",
        *found,
        sep="\n",
    )
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
