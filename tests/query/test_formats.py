import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus_core.statements import literal
from tests.query.asking import ask, rows

pytestmark = pytest.mark.xdist_group("query-formats")


def as_csv(bus, query):
    response = bus.http.post("/v1/sql", json={"sql": query}, headers={"Accept": "text/csv"})
    assert response.content_type == "text/csv; charset=utf-8", response.text
    return list(csv.reader(io.StringIO(response.text, newline="")))


IN_JSON = {
    "9007199254740991": 9007199254740991,
    "9007199254740993": "9007199254740993",
    "-9223372036854775808": "-9223372036854775808",
    "(10::HUGEINT ** 2)::HUGEINT": 100,
    "[1, NULL, 1712238412889623552]": [1, None, "1712238412889623552"],
    "{'a\"': {'b': [[1712238412889623552]]}}": {'a"': {"b": [["1712238412889623552"]]}},
    "MAP {1: NULL::INTEGER[], 2: []}": {"1": None, "2": []},
    "NULL::STRUCT(a INTEGER)": None,
    "-0.5::DECIMAL(3, 3)": -0.5,
    "'nan'::DOUBLE": "nan",
    "1e300": 1e300,
    "'\\xFF'::BLOB": "/w==",
    "'{\"id\": 1712238412889623552}'::JSON": {"id": 1712238412889623552},
    "'1712238412889623552'::JSON": "1712238412889623552",
    "'[nan]'::JSON": "[nan]",
    "'2027-01-02 03:04:05.5+01'::TIMESTAMPTZ": "2027-01-02T02:04:05.500000000Z",
    "'infinity'::TIMESTAMPTZ": "infinity",
    "make_timestamp_ns(1)": "1970-01-01T00:00:00.000000001",
    "INTERVAL 90 MINUTES": "01:30:00",
    "true": True,
    "NULL": None,
}


def test_json_keeps_every_value(filled):
    [row] = rows(filled, f"SELECT {', '.join(IN_JSON)}")
    assert dict(zip(IN_JSON, row, strict=True)) == IN_JSON


def test_columns_that_share_a_name_are_both_kept(filled):
    answer = ask(filled, "SELECT 1 AS a, 'x' AS a")
    assert answer == {
        "columns": ["a", "a_1"],
        "types": ["INTEGER", "VARCHAR"],
        "rows": [[1, "x"]],
        "truncated": False,
    }
    assert filled.core.sql.run("SELECT 1 AS a, 'x' AS a").table.num_columns == 2


def test_a_lone_null_is_a_row_of_csv(filled):
    assert as_csv(filled, "SELECT unnest([1, NULL, 3]) AS n") == [["n"], ["1"], [""], ["3"]]


def test_a_spreadsheet_runs_nothing_in_csv(filled):
    formulas = ["=1+1", "+1", "-1+1", "@SUM(1)", "\t=1", "\r=1", "  =1", '=A1,"x"']
    cells = ", ".join(map(literal, formulas))
    query = f"""SELECT -1 AS "=head", -1.5, '=b'::BLOB, '-1'::JSON, NULL, {cells}"""
    head, row = as_csv(filled, query)
    assert head[0] == "'=head"
    assert row == ["-1", "-1.5", "'=b", "'-1", "", *(f"'{formula}" for formula in formulas)]


@settings(max_examples=10)
@given(st.lists(st.text(st.sampled_from("a\"',;\\\r\n\t\0\x1b é☕{}")), min_size=1))
def test_any_text_comes_back_from_json_and_csv(filled, texts):
    texts = [f"x{text}" for text in texts]
    query = f"SELECT unnest(from_json({literal(json.dumps(texts))}, '[\"VARCHAR\"]')) AS t"
    assert rows(filled, query) == as_csv(filled, query)[1:] == [[text] for text in texts]


def test_a_large_result_keeps_its_order(filled):
    query = "SELECT i FROM range(300000) t(i) ORDER BY i DESC"
    assert ask(filled, query)["rows"] == [[i] for i in range(299_999, 199_999, -1)]


def test_arrow_has_text_for_the_types_that_it_lacks(filled):
    most = str(2**128 - 1)
    query = f"""SELECT {most}::UHUGEINT AS a, 123::BIGNUM AS b, '101'::BIT AS c, 1::VARIANT AS d,
        '01:00:00+02'::TIMETZ AS e, {{'BIT': 1, 'x BIT,': [{most}::UHUGEINT]}} AS f"""
    [row] = filled.core.sql.run(query).table.to_pylist()
    nested = {"BIT": 1, "x BIT,": [most]}
    assert row == {"a": most, "b": "123", "c": "101", "d": "1", "e": "01:00:00+02", "f": nested}


def test_a_tuple_is_an_array_in_json(filled):
    query = "SELECT (1, 'a, b', NULL, (2 ** 53)::BIGINT)"
    assert rows(filled, query) == [[[1, "a, b", None, str(2**53)]]]
