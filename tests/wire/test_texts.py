import gzip
import json
import tracemalloc
import zlib

import msgspec
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from bus_core import wire
from bus_core.errors import BusError, InvalidMessageError, InvalidRequestError, TooLargeError
from bus_core.message import Draft
from bus_core.wire import rules, texts
from bus_core.wire.columns import drafts_to_arrow
from bus_core.wire.compression import decompress
from bus_core.wire.decode import decode_batch
from bus_core.wire.split import split

MOST = 64 << 20
tricky = st.text('ab"\\[]{},\né', max_size=6)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | tricky,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky, inner, max_size=3),
    max_leaves=8,
)
PACKERS = {"gzip": gzip.compress, "zstd": zstandard.compress, "deflate": zlib.compress}


def payloads(body, how):
    return split(Draft("t", payload=body), how, MOST, MOST)["payload"].to_pylist()


@given(
    st.lists(st.text(st.characters(exclude_categories=["Cc", "Cs", "Cf"])).map(str.encode)),
    st.sampled_from([b"\n", b"\r\n", b"\n\n", b"\r\n \t\r\n"]),
    st.sampled_from([b"", b"\xef\xbb\xbf"]),
    st.booleans(),
)
def test_lines_are_the_same_however_they_were_saved(lines, end, mark, ended):
    body = mark + end.join(lines) + end * ended
    assert payloads(body, "lines") == [line for line in lines if line.strip()]


@given(st.lists(json_values), st.sampled_from([None, 2]))
def test_an_array_splits_into_its_elements(values, indent):
    body = json.dumps(values, indent=indent).encode()
    assert [json.loads(each) for each in payloads(body, "array")] == values


@given(st.lists(json_values, min_size=1), st.sampled_from(["", "\n"]))
def test_values_are_counted_without_decoding_them(values, between):
    assert texts._count_values(json.dumps(values).encode()) == len(values)
    run = between.join(json.dumps({"v": value}) for value in values)
    assert texts._count_values(run.encode()) == len(values)


@pytest.mark.parametrize(
    ("start", "unit", "how"),
    [(b"[", b"1,", "array"), (b"", b"{}", "array"), (b"", b"a\n", "lines")],
)
def test_too_many_messages_are_refused_before_they_are_made(start, unit, how):
    body = start + unit * 5_000_000
    tracemalloc.start()
    with pytest.raises(TooLargeError, match="at most 1000000"):
        payloads(body, how)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * len(body)


def test_tags_are_not_copied_without_bound():
    whole = Draft("t", tags={"note": "x" * 4000}, payload=b"a\n" * 500_000)
    with pytest.raises(TooLargeError, match="copies"):
        split(whole, "lines", MOST, MOST)


@settings(max_examples=500)
@given(st.text('01-+.eE[]{},:"\\utrn \t\n', min_size=1, max_size=8))
def test_data_is_taken_exactly_when_it_is_json(text):
    try:
        expected = json.loads(text)
    except ValueError:
        with pytest.raises((InvalidRequestError, InvalidMessageError)):
            decode_batch(f'[{{"topic":"t","data":{text}}}]'.encode(), None, MOST)
    else:
        drafts = decode_batch(f'[{{"topic":"t","data":{text}}}]'.encode(), None, MOST)
        assert json.loads(drafts["payload"][0].as_py()) == expected


SAMPLE = {"topic": "t", "key": "é", "tags": {"a": "b"}, "event_time": "2027-01-02T03:04:05Z"}
EVENT = {"specversion": "1.0", "type": "t", "source": "s", "id": "1", "n": 1, "data": "é"}
BODIES = [
    (wire.JSON, json.dumps([SAMPLE | {"data": [1]}, SAMPLE | {"base64": "AA=="}]).encode()),
    (wire.MSGPACK, msgspec.msgpack.encode([SAMPLE | {"payload": b"x"}] * 2)),
    (wire.CLOUDEVENTS, json.dumps([EVENT, EVENT | {"datacontenttype": "text/plain"}]).encode()),
]


@pytest.mark.parametrize(("form", "body"), BODIES, ids=[form for form, _ in BODIES])
def test_a_damaged_batch_is_valid_or_gets_one_of_our_errors(form, body):
    refused = 0
    for at in range(len(body)):
        for byte in (b"", b"\0", b"\xff", b"\\", b'"', b"1", b"\x91"):
            try:
                decode_batch(body[:at] + byte + body[at + 1 :], form, MOST).validate(full=True)
            except BusError:
                refused += 1
    assert refused > len(body)


edges = st.sampled_from(["", "a", "é" * 127, "é" * 128, "x" * 1024, "x" * 1025, "\0", "!a", "a*"])
drafts = st.builds(
    Draft,
    topic=st.just("t") | edges,
    key=st.none() | edges,
    id=st.none() | edges,
    tags=st.none() | st.dictionaries(edges, st.sampled_from(["", "v" * 4096, "v" * 4097])),
    content_type=st.none() | edges,
)


@settings(max_examples=200)
@given(st.lists(st.just(Draft("t", tags={"a": "b"})) | drafts, max_size=4))
def test_a_batch_obeys_the_same_rules_as_one_message(batch):
    faults = [(at, found[0]) for at, draft in enumerate(batch) if (found := rules.fault(draft))]
    try:
        rules.check_batch(drafts_to_arrow(batch), MOST)
        found = []
    except InvalidMessageError as error:
        found = [(error.position, error.field)]
    assert found == faults[:1]


@pytest.mark.parametrize("coding", PACKERS)
def test_joined_frames_are_all_read_and_a_cut_or_a_bomb_is_refused(coding):
    packed = PACKERS[coding](text := b"".join(b"%d\n" % n for n in range(300)))
    assert decompress(packed * 2, coding, 2 * len(text)) == text * 2
    with pytest.raises(TooLargeError):
        decompress(packed * 2, coding, 2 * len(text) - 1)
    for body in (*(packed[:cut] for cut in range(1, len(packed))), packed + b"junk", text):
        with pytest.raises(InvalidRequestError, match=coding):
            decompress(body, coding, MOST)
    with pytest.raises(TooLargeError):
        decompress(PACKERS[coding](bytes(8 << 20)) * 2000, coding, 1 << 20)
