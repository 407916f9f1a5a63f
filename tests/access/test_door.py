"""Who gets in at all."""

import io
import re

import pytest
from bus_core.web import server
from bus_core.web.routes import ROUTES

from bus_core.access import keyring
from bus_core.access.grants import ACTIONS
from bus_core.errors import CannotStartError
from bus_core.settings import load_settings
from tests.access.conftest import Holder

EVIL = "https://evil.example"
CROSS_SITE = {"Sec-Fetch-Site": "cross-site"}


class Untouchable(io.BytesIO):
    def read(self, *_):
        raise AssertionError("the body was read")


def send(bus, method, rule, **headers):
    path = re.sub("<.*?>", "1", rule)
    return bus.http.open(path, method=method, input_stream=Untouchable(b"{}"), headers=headers)


def test_with_a_token_defined_only_health_checks_need_none_and_no_body_is_read(bus, holder):
    holder("read")
    for headers in ({}, {"Authorization": "Bearer bus_wrong"}, {"Authorization": "Basic ?"}):
        answers = {(r.method, r.path): send(bus, r.method, r.path, **headers) for r in ROUTES}
        let_in = {path for (_, path), answer in answers.items() if answer.status_code != 401}
        assert let_in == {"/healthz", "/readyz"}
    unknown = bus.http.get("/nothing")
    assert (unknown.status_code, unknown.headers["WWW-Authenticate"][:6]) == (401, "Bearer")


@pytest.mark.parametrize("action", [action for action in ACTIONS if action != "admin"])
def test_an_action_opens_no_route_of_another(bus, holder, action):
    headers, own = holder(action).headers, {action, "token", "anyone"}
    for route in ROUTES:
        if route.action not in own and (action, route.action) != ("pipeline", "read"):
            assert send(bus, route.method, route.path, **headers).status_code == 403, route.path


def test_a_token_travels_three_ways_but_an_admin_token_never_in_the_query(bus, holder):
    reader, admin = holder("read"), holder("admin")
    assert bus.http.get("/v1/topics", auth=("anyone", reader.secret)).status_code == 200
    assert bus.http.get(f"/v1/topics?token={reader.secret}").status_code == 200
    assert bus.http.get(f"/v1/topics?token={admin.secret}").status_code == 403
    assert admin.get("/v1/topics")["topics"] == []


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *(("127.0.0.1:42000", 200), ("[::1]:42000", 200), ("LOCALHOST", 200)),
        *(("bus.example:8443", 200), ("evil.example", 403), ("0.0.0.0:42000", 403)),
        *(("localhost.evil.example", 403), ("127.0.0.1.evil.example", 403)),
    ],
)
def test_an_open_bus_answers_only_to_its_own_names(open_bus, host, status):
    bus = open_bus(allowed_hosts=["Bus.example"])
    assert bus.http.get("/v1/messages", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": EVIL},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "http://localhost:3000", "Sec-Fetch-Site": "same-site"},
        CROSS_SITE | {"Sec-Fetch-Mode": "no-cors", "Sec-Fetch-Dest": "script"},
        CROSS_SITE | {"Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"},
    ],
)
def test_another_sites_page_can_neither_read_nor_publish_on_an_open_bus(bus, headers):
    assert bus.http.get("/v1/messages", headers=headers).status_code == 403
    assert bus.http.post("/v1/topics/t", data="x", headers=headers).status_code == 403
    assert bus.read() == []


def test_the_buss_own_pages_and_invited_origins_get_in(open_bus):
    bus = open_bus(cors_origins=["https://app.example"])
    for headers in ({"Origin": "http://localhost"}, {"Origin": "https://app.example"} | CROSS_SITE):
        assert bus.http.post("/v1/topics/t", headers=headers).status_code == 200


def test_an_invited_page_can_read_all_of_the_buss_own_headers(open_bus):
    bus, page = open_bus(cors_origins=["https://app.example"]), {"Origin": "https://app.example"}
    bus.call("PUT", "/v1/subscriptions/s", {"topics": ["t"]})
    for answer in (
        bus.http.get("/v1/messages", headers=page),
        bus.http.post("/v1/subscriptions/s/receive", headers=page),
        bus.http.post("/v1/sql", json={"sql": "SELECT 1"}, headers=page),
    ):
        own = {name for name, _ in answer.headers if name.startswith("Bus-")}
        assert own
        assert own <= set(answer.access_control_expose_headers)


def test_a_preflight_needs_no_token_and_the_page_can_read_a_refusal(open_bus):
    bus, page = open_bus(cors_origins=["https://app.example"]), {"Origin": "https://app.example"}
    Holder(bus, "t", "read")
    answers = [bus.http.open("/v1/messages", method=m, headers=page) for m in ("OPTIONS", "GET")]
    assert [answer.status_code for answer in answers] == [200, 401]
    assert {answer.headers["Access-Control-Allow-Origin"] for answer in answers} == {*page.values()}


def test_another_site_cannot_use_a_password_that_the_browser_remembers(bus, holder):
    auth = ("", holder("publish").secret)
    assert bus.http.post("/v1/topics/t", auth=auth, headers={"Origin": EVIL}).status_code == 403


@pytest.mark.parametrize("address", [":42000", "[::]:42000", "192.0.2.1:42000", "bus.example:1"])
def test_the_server_listens_beyond_loopback_only_with_a_token(tmp_path, monkeypatch, address):
    started = []
    monkeypatch.setattr(server, "_supervise", lambda settings, _: started.append(settings))
    settings = load_settings({"address": address, "store_root": str(tmp_path / "b")}, environ={})
    with pytest.raises(CannotStartError, match="bus token create"):
        server.serve(settings)
    keyring.create(settings.root, "t", ["read"])
    server.serve(settings)
    assert started == [settings]


@pytest.mark.parametrize(
    ("settings", "status"),
    [({}, 200), ({"address": ":42000"}, 401), ({"allowed_hosts": ["bus.example"]}, 401)],
)
def test_revoking_the_last_token_opens_only_a_bus_that_others_cannot_reach(
    open_bus, settings, status
):
    only = Holder(bus := open_bus(**settings), "only", "admin")
    only.get("/v1/messages")
    keyring.revoke(bus.root, "only")
    for _ in range(2):
        only.get("/v1/messages", 401)
        bus.page(status)
        bus.restart()


def test_the_pipelines_token_locks_nothing_and_holds_once_another_does(bus, holder):
    bus.core.tokens.admit_pipeline("bus_own")
    bus.publish("t")
    holder("read")
    bus.publish("t", status=401)
    own = {"Authorization": "Bearer bus_own"}
    assert len(bus.http.post("/v1/rotate", headers=own).json["files"]) == 1
    assert bus.http.post("/v1/prune", headers=own).status_code == 403


def test_a_fault_is_logged_without_the_payload_or_the_token(bus, holder, monkeypatch, caplog):
    def fail(publish):
        raise ValueError(publish.drafts.payload)

    secret = holder("publish").secret
    monkeypatch.setattr(bus.core.log, "publish", fail)
    bus.publish("t", "my diary", 500, token=secret)
    assert "ValueError" in caplog.text
    assert "in fail" in caplog.text
    assert "diary" not in caplog.text
    assert secret not in caplog.text


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        *(("http://bus.example", 200), ("http://proxy.example:8080", 200)),
        *(("http://bus.example:3000", 403), ("http://proxy.example", 403)),
    ],
)
def test_a_page_on_another_port_of_an_allowed_host_is_another_site(open_bus, origin, status):
    """Over plain HTTP to a name other than localhost, browsers send no Sec-Fetch-Site."""
    bus = open_bus(allowed_hosts=["Bus.example", "proxy.example:8080"])
    assert bus.http.post("/v1/topics/t", headers={"Origin": origin}).status_code == status
