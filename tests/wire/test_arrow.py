"""Arrow as other libraries write it. What is acknowledged must also survive DuckDB."""

import struct

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus_core import wire
from bus_core.errors import BusError, InvalidMessageError, InvalidRequestError, TooLargeError
from bus_core.wire.decode import decode_batch

MOST = 1 << 20
TAGS = pa.map_(pa.string(), pa.string())
PAIRS = pa.struct({"key": pa.string(), "value": pa.string()})
CODED = pa.dictionary(pa.int16(), pa.string())
TEXT_TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), CODED]


def stream(table, rows=None, **options):
    sink, table = pa.BufferOutputStream(), pa.table(table)
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue().to_pybytes()


def decode(body):
    return decode_batch(body, wire.ARROW, MOST, MOST)


def not_utf8(values):
    return pa.array(values, pa.binary()).view(pa.string())


words = st.text("aé☕\0", min_size=1, max_size=14)
rows = st.tuples(st.none() | words, st.none() | st.dictionaries(words, words, max_size=3))


@given(
    st.lists(rows, max_size=8),
    st.sampled_from(TEXT_TYPES),
    st.sampled_from([pa.map_, lambda k, v: pa.large_list(pa.struct({"key": k, "value": v}))]),
    st.integers(0, 3),
    st.integers(1, 9),
    st.sampled_from([None, "lz4", "zstd"]),
)
def test_types_slices_batches_and_compression_change_nothing(given, text, lists, skip, step, codec):
    keys, tags = [key for key, _ in given], [list(t.items()) if t else t for _, t in given]
    table = pa.table(
        {
            "payload": pa.array(keys, text),
            "tags": pa.array([None if t is None else list(t) for t in tags], lists(text, text)),
            "key": pa.array(keys, text),
            "topic": pa.array(["t"] * len(keys), text),
        }
    )
    drafts = decode(stream(table[skip:], step, compression=codec))
    drafts.validate(full=True)
    assert drafts["key"].to_pylist() == keys[skip:]
    assert drafts["payload"].to_pylist() == [(key or "").encode() for key in keys[skip:]]
    assert drafts["tags"].to_pylist() == [each or None for each in tags[skip:]]


def test_odd_but_valid_columns_reach_a_sealed_file(bus):
    hidden = pa.MapArray.from_arrays(
        [0, 1, 3, 4],
        ["a", "b", "b", "c"],
        ["1", "2", None, "4"],
        mask=pa.array([False, True, False]),
    )
    table = {
        "topic": pa.array(["t"] * 3, CODED),
        "key": [7, None, 9],
        "id": pa.array([None] * 3, pa.float64()),
        "tags": hidden,
        "event_ns": pa.array([0, -1, None], pa.timestamp("ms", "Asia/Tokyo")),
        "content_type": pa.nulls(3),
    }
    bus.batch(stream(table))
    before = bus.read()
    bus.rotate()
    bus.restart()
    assert bus.read() == before
    assert [(m.get("key"), m.get("tags"), m.get("event_time")) for m in before] == [
        ("7", {"a": "1"}, "1970-01-01T00:00:00.000000000Z"),
        (None, None, "1969-12-31T23:59:59.999000000Z"),
        ("9", {"c": "4"}, None),
    ]


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize(
    ("field", "column"),
    [
        ("topic", pa.array(["t", None])),
        ("topic", pa.array(["t", "a*"], CODED)),
        ("topic", not_utf8([b"t", b"\xff"])),
        ("key", pa.array([b"k", b"\xed\xa0\x80"])),
        ("tags", pa.array([[("a", "1")], [("a", "1"), ("b", "2"), ("a", "3")]], TAGS)),
        ("tags", pa.array([[("a", "1")], [("a", None)]], TAGS)),
        ("tags", pa.array([[("a", "1")], [(None, "1")]], pa.list_(PAIRS))),
        ("tags", pa.array([[("a", "1")], [None]], pa.list_(PAIRS))),
        ("tags", pa.MapArray.from_arrays([0, 0, 1], ["a"], not_utf8([b"\xff"]))),
        ("event_ns", pa.array([0, 2**63 - 1])),
        ("event_ns", pa.array([0, 2**63], pa.uint64())),
        ("transmit_ns", pa.array([0, 2**40], pa.timestamp("s"))),
    ],
)
def test_a_bad_row_is_named(field, column, step):
    with pytest.raises(InvalidMessageError) as caught:
        decode(stream({"topic": ["t", "t"], field: column}, step))
    assert (caught.value.position, caught.value.field) == (1, field)


@pytest.mark.parametrize(
    ("field", "column"),
    [("key", [1.0]), ("event_ns", [1.5]), ("payload", [1]), ("tags", ["a"]), ("seq", [[1]])],
)
def test_a_type_that_would_change_values_is_refused(field, column):
    with pytest.raises(InvalidMessageError, match=f"`{field}` holds"):
        decode(stream({"topic": ["t"], field: column}))


def test_a_map_with_a_null_key_is_refused_before_arrow_aborts_on_it():
    batch = pa.record_batch({"topic": ["t"], "tags": pa.array([[(None, "v")]], pa.list_(PAIRS))})
    as_map = pa.schema({"topic": pa.string(), "tags": TAGS})
    with pytest.raises(InvalidMessageError, match="name is null"):
        decode(as_map.serialize().to_pybytes() + batch.serialize().to_pybytes())


def test_small_streams_that_stand_for_too_much_are_refused():
    big, topics = b"x" * 100_000, ["t"] * 1000
    view = struct.pack("<i4sii", len(big), big[:4], 0, 0)
    shared = [None, pa.py_buffer(view * 1000), pa.py_buffer(big)]
    for body in (
        stream({"topic": topics[:20], "payload": [big] * 20}, compression="zstd"),
        stream({"topic": topics, "payload": pa.DictionaryArray.from_arrays([0] * 1000, [big])}),
        stream({"topic": topics, "payload": pa.Array.from_buffers(pa.binary_view(), 1000, shared)}),
        stream({"topic": pa.nulls(2_000_000)}),
    ):
        assert len(body) < MOST
        with pytest.raises(TooLargeError):
            decode(body)


def test_a_second_stream_is_not_dropped_in_silence():
    with pytest.raises(InvalidRequestError, match="one stream"):
        decode(stream({"topic": ["t"]}) * 2)


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_whatever_is_acknowledged_of_damaged_streams_can_be_sealed(bus, codec):
    tags = pa.array([[("a", "1"), ("b", "é")], None], TAGS)
    table = {"topic": pa.array(["t", "u"], CODED), "key": ["é", None], "tags": tags}
    body = stream(
        table | {"payload": pa.array([b"p" * 20, b""], pa.binary_view())}, compression=codec
    )
    taken = {}
    for at in range(len(body)):
        for byte in {0, 0xFF, body[at] ^ 1}:
            try:
                drafts = decode(damaged := body[:at] + bytes([byte]) + body[at + 1 :])
            except BusError:
                continue
            taken[drafts.serialize().to_pybytes()] = damaged
    count = sum(bus.batch(damaged)["count"] for damaged in taken.values())
    assert sum(file["count"] for file in bus.rotate()) == count > 2
