import base64
import gzip
import json

import msgspec
import pyarrow as pa
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from bus_core import wire
from bus_core.schema import DRAFTS
from bus_core.times import EARLIEST_NS, LATEST_NS, format_time, parse_time
from bus_core.wire import arrow

TIME = "2027-01-02T03:04:05.123456789Z"


def encode(form, drafts):
    if form == wire.ARROW:
        return arrow.encode(pa.Table.from_pylist(drafts, DRAFTS))
    drafts = [dict(draft) for draft in drafts]
    for draft in drafts:
        if (ns := draft.pop("event_ns", None)) is not None:
            draft["event_time"] = format_time(ns)
        if form != wire.MSGPACK and "payload" in draft:
            draft["base64"] = draft.pop("payload")
    if form == wire.NDJSON:
        return msgspec.json.Encoder().encode_lines(drafts)
    return (msgspec.json if form == wire.JSON else msgspec.msgpack).encode(drafts)


def decode(form, body):
    if form == wire.ARROW:
        rows = pa.ipc.open_stream(body).read_all().to_pylist()
        return [row | {"tags": dict(row["tags"] or ())} for row in rows]
    if form == wire.MSGPACK:
        rows = msgspec.msgpack.decode(body)["messages"]
        return [row | {"event_ns": row.get("event_time")} for row in rows]
    lines = form == wire.NDJSON
    rows = list(map(json.loads, body.splitlines())) if lines else json.loads(body)["messages"]
    for row in rows:
        row["payload"] = row["text"].encode() if "text" in row else base64.b64decode(row["base64"])
        row["event_ns"] = parse_time(row["event_time"]) if "event_time" in row else None
    return rows


def essence(rows):
    names = ("topic", "key", "event_ns", "content_type", "payload")
    return [(*map(row.get, names), row.get("tags") or {}) for row in rows]


drafts = st.fixed_dictionaries(
    {"topic": st.sampled_from(["a", "é/☕ b"]), "payload": st.binary(max_size=8)},
    optional={
        "key": st.text(max_size=4),
        "tags": st.dictionaries(st.text(min_size=1, max_size=3), st.text(max_size=3), max_size=3),
        "event_ns": st.integers(EARLIEST_NS, LATEST_NS),
        "content_type": st.just("text/plain"),
    },
)


@pytest.mark.parametrize("form", wire.FORMATS)
def test_a_batch_in_one_format_reads_back_in_all_four(bus, form):
    sent = []

    def check(expected, start):
        for other in wire.FORMATS:
            query = {"from": start, "limit": 10_000}
            got = bus.http.get("/v1/messages", query_string=query, headers={"Accept": other})
            assert got.content_type == other
            assert essence(decode(other, got.data)) == essence(expected)

    @settings(max_examples=20)
    @given(st.lists(drafts, min_size=1, max_size=5), st.sampled_from([1, 20]))
    def publish(batch, times):
        got = bus.http.post("/v1/messages", data=encode(form, batch * times), content_type=form)
        assert got.json["count"] == len(batch) * times
        check(batch * times, f"seq:{got.json['first_seq']}")
        sent.extend(batch * times)

    publish()
    bus.rotate()
    bus.restart()
    check(sent, "earliest")


@pytest.mark.parametrize("form", wire.FORMATS)
@pytest.mark.parametrize("label", [None, "application/x-www-form-urlencoded", *wire.FORMATS])
def test_a_mislabelled_batch_is_taken(bus, form, label):
    body = encode(form, [{"topic": "t", "payload": b"x"}])
    assert bus.http.post("/v1/messages", data=body, content_type=label).json["count"] == 1


@pytest.mark.parametrize("form", wire.FORMATS)
def test_a_bad_message_is_named_and_nothing_is_stored(open_bus, form):
    bus = open_bus(max_message_size=10)
    cases = [("topic", {"topic": name}) for name in ("", "a*", "!a", "re:a", "a\n", "é" * 128)] + [
        ("id", {"id": ""}),
        ("key", {"key": "k" * 1025}),
        ("tags", {"tags": {"": "v"}}),
        ("tags", {"tags": {str(n): "" for n in range(65)}}),
    ]
    if form != wire.ARROW:
        cases += [
            ("event_time", {"event_time": 1798859045}),
            ("transmit_time", {"transmit_time": "yesterday"}),
            ("tags", {"tags": {"n": 1}}),
            ("key", {"key": 7}),
            ("colour", {"colour": "red"}),
        ]
    for field, wrong in [*cases, ("payload", {"payload": b"x" * 11})]:
        body = encode(form, [{"topic": "t"}, {"topic": "t"}, {"topic": "t"} | wrong])
        problem = bus.batch(body, status=413 if field == "payload" else 400)
        assert (problem["position"], problem["field"]) == (2, field)
    assert bus.read() == []


def test_one_message_keeps_all_that_was_set(bus):
    query = {"key": "k", "id": "1", "tag": ["a:b:c", "e:"], "event_time": TIME}
    query["transmit_time"] = parse_time(TIME) + 1
    first, again = (
        bus.http.post("/v1/topics/a/b", data="hi", query_string=query, content_type="x/y; z=1").json
        for _ in range(2)
    )
    assert again == first | {"duplicate": True}
    assert bus.read() == [
        {
            "seq": first["seq"],
            "topic": "a/b",
            "topic_seq": 1,
            "receive_time": "2027-01-02T12:00:00.000000000Z",
            "size": 2,
            "key": "k",
            "id": "1",
            "tags": {"a": "b:c", "e": ""},
            "event_time": TIME,
            "transmit_time": "2027-01-02T03:04:05.123456790Z",
            "content_type": "x/y; z=1",
            "text": "hi",
        }
    ]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("tags=a:b", "Unknown parameter `tags`"),
        ("key=a&key=b", "given twice"),
        ("tag=a:1&tag=a:2", "given twice"),
        ("tag=a", "name:value"),
        ("key=%ff", "cannot be read"),
        ("event_time=1798859045123", "milliseconds"),
        ("producer=p", "together"),
        ("split=lines&id=1", "duplicates"),
        ("split=words", "split"),
    ],
)
def test_a_doubtful_query_is_refused(bus, query, cause):
    assert cause in bus.http.post(f"/v1/topics/t?{query}", data="x").json["detail"]
    assert bus.read() == []


def test_every_digit_is_kept(bus):
    data = b'{"id":1712238412889623552,"x":0.10000000000000000001,"n":1e999,"s":"\\u00e9"}'
    bus.batch(b'[{"topic":"t","data":%b}]' % data)
    bus.http.post("/v1/topics/t", data=data, content_type=wire.JSON)
    bus.publish("t", b"[%b]" % data, split="array")
    assert bus.http.get("/v1/messages").data.count(b'"data":' + data) == 3


@pytest.mark.parametrize(
    ("content_type", "payload", "shown"),
    [
        ("application/json", b'{"a":\r\n1}\n', {"data": {"a": 1}}),
        ("Application/LD+JSON; charset=utf-8", b"null", {"data": None}),
        ("application/json", b"", {"text": ""}),
        *(
            ("application/json", text.encode(), {"text": text})
            for text in ("{", "1 2", "01", "[1.]", "NaN", '"\t"', '"a\nb"', "\ufeff1", "[" * 9999)
        ),
        ("application/json", b'"\xff"', {"base64": "Iv8i"}),
        ("text/plain", b"1\r\n", {"text": "1\r\n"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_payload_is_kept_verbatim_and_shown_by_what_it_is(bus, content_type, payload, shown):
    seq = bus.http.post("/v1/topics/t", data=payload, content_type=content_type).json["seq"]
    [line] = bus.http.get("/v1/messages", headers={"Accept": wire.NDJSON}).data.splitlines()
    assert {k: v for k, v in json.loads(line).items() if k in ("data", "text", "base64")} == shown
    assert base64.b64decode(bus.read(payload="base64")[0]["base64"]) == payload
    download = bus.http.get(f"/v1/messages/{seq}")
    assert (download.data, download.content_type) == (payload, wire.BYTES)


def test_a_json_message_has_at_most_one_payload(bus):
    assert bus.batch([{"topic": "t", "data": None, "text": ""}], status=400)["field"] == "text"
    assert bus.batch([{"topic": "t", "base64": "%"}], status=400)["field"] == "base64"
    bus.batch([{"topic": "t"}, {"topic": "t", "data": None}, {"topic": "t", "data": "s"}])
    assert [m["base64"] for m in bus.read(payload="base64")] == ["", "bnVsbA==", "InMi"]


def test_ndjson_may_have_a_mark_crlf_blank_lines_and_no_last_newline(bus):
    bus.batch(b'\xef\xbb\xbf\r\n{"topic":"t","text":"a"}\r\n\r\n{"topic":"t","text":"b"}')
    assert bus.texts() == ["a", "b"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"topic":"t"}\n\n{"topic":oops}\n', "line 3"),
        (b'{"topic":"t"}\n{"topic":"t","data":"\xe9"}', "line 2: it is not UTF-8"),
        (b'{"topic":"t"}\n{"topic"', "truncated"),
        ('{"topic":"t"}'.encode("utf-16"), "UTF-16"),
        (gzip.compress(b"[]", mtime=0), "Content-Encoding: gzip"),
        (b'{"topic":"t","data":' + b"[" * 100_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_batch_names_its_cause(bus, body, cause):
    assert cause in bus.batch(body, status=400)["detail"]
    assert bus.read() == []


def test_an_empty_batch_has_no_seqs(bus):
    for answer in (bus.batch([]), bus.batch(""), bus.publish("t", "\n", split="lines")):
        assert answer.keys() == {"count", "duplicates", "receive_time"}
        assert answer["count"] == 0


@pytest.mark.parametrize(
    ("split", "content_type", "body"),
    [
        ("array", "application/json; charset=utf-8", '[{"n":1},\n {"n":2}]'),
        ("array", "application/json", '{"n":1}{"n":2}'),
        ("array", "application/x-www-form-urlencoded", '\ufeff{"n":1}\r\n{"n":2}\r\n'),
        ("lines", "application/x-ndjson", '{"n":1}\n{"n":2}\n'),
        ("lines", "application/json", '{"n":1}\n{"n":2}'),
    ],
)
@pytest.mark.parametrize(
    ("coding", "pack"), [("identity", bytes), ("GZIP", gzip.compress), ("zstd", zstandard.compress)]
)
def test_what_log_shippers_send_becomes_json_messages(bus, split, content_type, body, coding, pack):
    for _ in range(2):
        answer = bus.http.post(
            f"/v1/topics/logs?split={split}&key=k&tag=host:a&producer=p&batch=1",
            data=pack(body.encode()),
            headers={"Content-Type": content_type, "Content-Encoding": coding},
        )
        assert answer.json["count"] == 2
    assert [(m["data"], m["key"], m["tags"]) for m in bus.read()] == [
        ({"n": n}, "k", {"host": "a"}) for n in (1, 2)
    ]


def test_limits_apply_to_each_line_and_to_the_unpacked_body(open_bus):
    bus = open_bus(max_message_size=4, max_request_size=1000)
    assert bus.publish("t", "abc\nabcde", split="lines", status=413)["position"] == 1
    bus.publish("t", "a\n" * 501, split="lines", status=413)
    for coding, status in (("gzip", 413), ("br", 415), ("zstd", 400)):
        body, headers = gzip.compress(b"a\n" * 501), {"Content-Encoding": coding}
        got = bus.http.post("/v1/topics/t?split=lines", data=body, headers=headers)
        assert got.status_code == status
    assert bus.publish("t", "abcd\nabcd", split="lines")["count"] == len(bus.read()) == 2


def test_a_parameter_that_would_be_ignored_changes_nothing(bus):
    bus.publish("t", "kept")
    bus.call("POST", "/v1/erase", {"topics": ["t"]}, status=400, dry_run="true")
    assert bus.call("DELETE", "/v1/topics/t", dry_run="true")["count"] == 1
    assert bus.texts() == ["kept"]


@pytest.mark.parametrize(
    ("asked", "coding", "unpack"),
    [
        ("gzip, deflate", "gzip", gzip.decompress),
        ("gzip, br, zstd", "zstd", zstandard.decompress),
        ("gzip;q=0", None, bytes),
    ],
)
def test_large_answers_are_compressed_on_request(bus, asked, coding, unpack):
    bus.batch([{"topic": f"t{n}", "text": "x" * 100} for n in range(1000)])
    for path in ("/v1/messages", "/v1/topics"):
        got = bus.http.get(path, headers={"Accept-Encoding": asked})
        assert got.headers.get("Content-Encoding") == coding
        assert got.content_length == len(got.data)
        assert unpack(got.data) == bus.http.get(path).data
    small = bus.http.get("/v1/messages?limit=1", headers={"Accept-Encoding": asked})
    assert "Content-Encoding" not in small.headers
