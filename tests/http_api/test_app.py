from urllib.parse import parse_qsl

from bus_core.web.incoming import _query_pairs
from flask import request, url_for
from hypothesis import given
from hypothesis import strategies as st

from bus_core import wire

PIECES = ["a", "é", "&", "=", "+", ";", "%", "%2B", "%26", "%3d", "%C3%A9", "%z"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_a_query_is_read_as_the_standard_library_reads_it(query):
    as_in_wsgi = query.encode().decode("latin-1")
    assert _query_pairs(as_in_wsgi) == parse_qsl(query, keep_blank_values=True)


def test_hooks_and_links_work_for_a_path_that_was_seen_before(bus):
    app = bus.http.application
    app.config["TRUSTED_HOSTS"] = ["localhost"]

    @app.after_request
    def link(response):
        if response.status_code == 200:
            response.headers["Link"] = url_for("api.publish", topic=request.view_args.pop("topic"))
        return response

    for prefix in ("", "", "/bus"):
        got = bus.http.post("/v1/topics/t", headers={"X-Forwarded-Prefix": prefix})
        assert (got.headers["Link"], got.content_type) == (f"{prefix}/v1/topics/t", wire.JSON)
    assert bus.http.post("/v1/topics/t", headers={"Host": "127.0.0.1"}).status_code == 400


def test_a_wrong_path_or_method_is_a_problem(bus):
    bus.publish("t")
    missing, wrong = bus.http.get("/v1/nothing"), bus.http.put("/v1/topics")
    assert (missing.json["code"], missing.content_type) == ("not_found", wire.PROBLEM)
    assert (wrong.status_code, wrong.headers["Allow"]) == (405, "GET, HEAD, OPTIONS, POST")


def test_head_has_the_length_and_no_body(bus):
    got = bus.http.head("/healthz")
    assert (got.data, got.content_length) == (b"", len(bus.http.get("/healthz").data))
