import html
import json
import re

from bus_core.web.ui.payloads import show
from hypothesis import given
from hypothesis import strategies as st

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


def text_of(shown):
    return html.unescape(re.sub(r'<span class="json-\w+">|</span>', "", shown.html))


@given(VALUES, st.booleans(), st.sampled_from([None, 1]))
def test_json_is_indented_as_the_standard_library_would(value, only_ascii, indent):
    payload = json.dumps(value, ensure_ascii=only_ascii, indent=indent).encode()
    assert text_of(show(payload, None)) == json.dumps(value, ensure_ascii=only_ascii, indent=2)


def test_json_keeps_its_spelling_and_repeated_keys():
    shown = show(b'{"a":1.10E+400,"a":"\\u00e9"}', None)
    assert text_of(shown) == '{\n  "a": 1.10E+400,\n  "a": "\\u00e9"\n}'


@given(st.binary(min_size=1))
def test_the_hex_view_holds_every_byte(payload):
    lines = text_of(show(payload, "hex")).split("\n")
    assert bytes.fromhex("".join(line[10:58] for line in lines)) == payload


def test_deep_or_long_json_gives_a_bounded_page():
    deep = b"[" * 200 + b"0," * 500_000 + b"0" + b"]" * 200
    for payload in (deep, b"[" * 500_000, b'"' + "é\\\\".encode() * 500_000 + b'"'):
        assert 40_000 < len(show(payload, None).html) < 3_000_000
