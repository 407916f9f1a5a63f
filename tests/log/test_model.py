"""Random publishes, reads, rotations, removals and restarts, checked against a plain list."""

import fnmatch
import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.harness import FakeClock, LocalBus

TOPICS = st.sampled_from(["a.x", "a.y", "b.x", "b/z", "c", "few.x", "few.y"])
PATTERNS = st.lists(
    st.sampled_from(["*", "a.*", "?.x", "c", "b*", "few.*"]), min_size=1, max_size=2
)
KEYS = st.sampled_from([None, "k1", "k2"])
TAGS = st.dictionaries(st.sampled_from(["t", "u"]), st.sampled_from(["1", "2"]))
DRAFTS = st.fixed_dictionaries(
    {"topic": TOPICS, "key": KEYS, "tags": TAGS, "id": st.sampled_from([None, None, "i", "j"])}
)
FEW = 5
STORES = [{"name": "few", "topics": ["few.*"], "max_messages": FEW, "when_full": "drop_oldest"}]


def matches(message, patterns, tags, key):
    return (
        any(fnmatch.fnmatchcase(message["topic"], pattern) for pattern in patterns)
        and tags.items() <= message["tags"].items()
        and key in (None, message["key"])
    )


def essence(message):
    fields = ("seq", "topic", "topic_seq", "key", "id", "text")
    return *(message.get(field) for field in fields), message.get("tags", {})


class LogModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.clock = FakeClock()
        self.bus = LocalBus(self.folder / "bus", self.clock, stores=STORES)
        self.messages, self.seq, self.topic_seqs, self.ids = [], 0, {}, {}
        self.cursor, self.cursor_seq = self.bus.page()["cursor"], 0

    def teardown(self):
        self.bus.close()
        shutil.rmtree(self.folder)

    @rule(drafts=st.lists(DRAFTS, min_size=1, max_size=8))
    def publish(self, drafts):
        before, sent = self.seq, []
        for position, draft in enumerate(drafts):
            sent.append(draft | {"text": f"{before}/{position}"})
            name = (draft["topic"], draft["id"])
            if draft["id"] and self.clock.elapsed - self.ids.get(name, (-600, 0))[0] < 600:
                continue
            self.seq += 1
            self.ids[name] = (self.clock.elapsed, self.seq)
            topic_seq = self.topic_seqs[draft["topic"]] = self.topic_seqs.get(draft["topic"], 0) + 1
            self.messages.append(sent[-1] | {"seq": self.seq, "topic_seq": topic_seq})
        answer = self.bus.batch(sent)
        assert answer["count"] == self.seq - before == len(drafts) - answer["duplicates"]
        assert answer.get("last_seq", before) == self.seq
        dropped = [m for m in self.messages if m["topic"].startswith("few.")][:-FEW]
        self.messages = [message for message in self.messages if message not in dropped]

    @rule(patterns=PATTERNS, tags=TAGS, key=KEYS, limit=st.integers(1, 9), data=st.data())
    def read(self, patterns, tags, key, limit, data):
        expected = [m for m in self.messages if matches(m, patterns, tags, key)]
        start = data.draw(st.sampled_from(["earliest", "seq", "last"]))
        if start == "seq":
            first = data.draw(st.integers(0, self.seq + 1))
            start, expected = f"seq:{first}", [m for m in expected if m["seq"] >= first]
        elif start == "last":
            count = data.draw(st.integers(1, 3))
            start = f"last:{count}"
            expected = [
                m
                for m in expected
                if m in [n for n in expected if n["topic"] == m["topic"]][-count:]
            ]
        pairs = [f"{name}:{value}" for name, value in tags.items()]
        found = self.bus.read(topic=patterns, tag=pairs, key=key, limit=limit, start=start)
        assert list(map(essence, found)) == list(map(essence, expected))

    @rule(topic=TOPICS, first=st.integers(0, 8))
    def read_from_topic_seq(self, topic, first):
        expected = [m for m in self.messages if m["topic"] == topic and m["topic_seq"] >= first]
        found = self.bus.read(topic=topic, start=f"topic_seq:{first}")
        assert list(map(essence, found)) == list(map(essence, expected))

    @rule(limit=st.integers(1, 5))
    def follow_a_cursor(self, limit):
        page = self.bus.page(start=self.cursor, limit=limit)
        expected = [m for m in self.messages if m["seq"] > self.cursor_seq][:limit]
        assert list(map(essence, page["messages"])) == list(map(essence, expected))
        self.cursor = page["cursor"]
        self.cursor_seq = expected[-1]["seq"] if expected else self.cursor_seq

    @precondition(lambda self: self.messages)
    @rule(patterns=PATTERNS, key=KEYS)
    def erase(self, patterns, key):
        patterns = [p for p in patterns if p in ("a.*", "c", "b*")] or ["c"]
        gone = [m for m in self.messages if matches(m, patterns, {}, key)]
        assert self.bus.call("POST", "/v1/erase", {"topics": patterns, "key": key})["count"] == len(
            gone
        )
        self.messages = [message for message in self.messages if message not in gone]
        erased = {message["seq"] for message in gone}
        self.ids = {name: seen for name, seen in self.ids.items() if seen[1] not in erased}

    @rule(seconds=st.sampled_from([61, 401, 50_000]))
    def time_passes(self, seconds):
        self.bus.tick(seconds)

    @rule(day=st.sampled_from([None, "finished"]))
    def rotate(self, day):
        self.bus.rotate(day=day)

    @rule(cleanly=st.booleans())
    def restart(self, cleanly):
        self.bus.restart() if cleanly else self.bus.crash()

    @invariant()
    def topics_are_counted(self):
        listed = {t: (row["count"], row["last_topic_seq"]) for t, row in self.bus.topics().items()}
        assert listed == {
            topic: (sum(m["topic"] == topic for m in self.messages), last)
            for topic, last in self.topic_seqs.items()
        }


TestLogModel = LogModel.TestCase
TestLogModel.settings = settings(max_examples=30, stateful_step_count=30)
