"""The UI's login, and what its pages show to a limited token."""

import re

import pytest
from bus_core.web.logins import LOGIN_SECONDS, MOST_LOGINS
from bus_core.web.ui.pages import PAGES

from bus_core.access import keyring
from tests.access.test_topics import kill_all, put_report

OWN = {"Origin": "http://localhost"}


def log_in(bus, secret, then="", headers=OWN):
    return bus.http.post("/ui/login", data={"token": secret, "then": then}, headers=headers)


def test_every_page_asks_for_a_token_and_the_login_leads_back_to_it(bus, holder):
    secret = holder("read").secret
    for page in PAGES:
        answer = bus.http.get(re.sub("<.*?>", "1", page.path))
        assert (answer.status_code, 'name="token"' in answer.text) == (401, True), page.path
    form = bus.http.get("/ui/topics?search=a%26b&token=wrong").text
    assert log_in(bus, "wrong").status_code == 401
    done = log_in(bus, secret, re.search('name="then" value="(.*?)"', form)[1])
    assert done.location == "/ui/topics?search=a%26b"
    cookie = done.headers["Set-Cookie"]
    assert ("HttpOnly" in cookie, secret in cookie) == (True, False)
    assert bus.http.get(done.location).status_code == 200


@pytest.mark.parametrize("then", ["//evil.example", "/\\evil.example", "/\t/e", "https://e", ""])
def test_a_login_never_leads_to_another_site(bus, holder, then):
    assert log_in(bus, holder("read").secret, then).location == "/"


@pytest.mark.parametrize("end", ["logout", "revoke", "time"])
def test_a_login_ends(bus, holder, clock, end):
    cookie = log_in(bus, holder("read", name="me").secret).headers["Set-Cookie"].split(";")[0]
    holder("read")
    kept = bus.http.application.test_client(use_cookies=False)
    assert kept.get("/v1/topics", headers={"Cookie": cookie}).status_code == 200
    if end == "logout":
        bus.http.post("/ui/logout", headers=OWN)
    elif end == "revoke":
        keyring.revoke(bus.root, "me")
    else:
        clock.advance(LOGIN_SECONDS + 1)
    assert kept.get("/v1/topics", headers={"Cookie": cookie}).status_code == 401


def test_too_many_logins_end_that_tokens_oldest_and_no_other(bus, holder):
    browser = bus.http.application.test_client(use_cookies=False)

    def cookie(secret):
        answer = browser.post("/ui/login", data={"token": secret}, headers=OWN)
        return {"Cookie": answer.headers["Set-Cookie"].split(";")[0]}

    quiet, busy = cookie(holder("read").secret), holder("read").secret
    oldest, second, *_ = (cookie(busy) for _ in range(MOST_LOGINS + 1))
    answers = [browser.get("/v1/topics", headers=each) for each in (quiet, oldest, second)]
    assert [answer.status_code for answer in answers] == [200, 401, 200]


def test_a_login_serves_the_buss_own_pages_alone(open_bus):
    bus = open_bus(cors_origins=["*"])
    secret = keyring.create(bus.root, "me", ["admin"])
    other_port = {"Origin": "http://localhost:3000", "Sec-Fetch-Site": "same-site"}
    assert log_in(bus, secret, headers=other_port).status_code == 403
    log_in(bus, secret)
    for headers, status in (({}, 403), ({"Origin": "null"}, 403), (other_port, 403), (OWN, 200)):
        assert bus.http.post("/v1/topics/t", headers=headers).status_code == status
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    paths = ("/ui/topics", "/ui/sql/result?sql=SELECT+1", "/ui/messages/export", "/v1/messages")
    assert [bus.http.get(path, headers=link).status_code for path in paths] == [200, 403, 403, 403]


def test_no_page_shows_a_limited_token_anything_of_other_topics(bus, holder):
    for topic in ("pub.a", "hidden.a"):
        bus.publish(topic, f"{topic} text")
        bus.call("PUT", f"/v1/subscriptions/{topic}", {"topics": [topic]})
    bus.call("PUT", "/v1/subscriptions/hidden-all", {"topics": ["*"]})
    kill_all(bus, "hidden-all")
    bus.rotate()
    put_report(bus, "hidden_report")
    viewer, admin = holder("read:pub.*", "consume:pub.*", "sql:pub.*"), holder("admin")
    queries = {
        "/ui/sql/result": "?sql=FROM+messages",
        "/ui/messages/older": "?after=0&through=9",
        "/ui/messages/newer": "?after=0&topic=*&topic=!*",
    }
    paths = {"/ui/publish?resend=2", "/ui/topics?search=!", "/ui/history?subscription=pub.a"}
    for page, seq, name in ((p, *ids) for p in PAGES for ids in ("1a", "2b", "4b")):
        name = {"a": "pub.a", "b": "hidden.a"}[name]
        paths.add(
            page.path.replace("<seq>", seq).replace("<name>", name) + queries.get(page.path, "")
        )

    def leaking(holder):
        answers = {path: holder.send("GET", path) for path in paths}
        assert {answer.status_code for answer in answers.values()} <= {200, 403, 404}
        shown = {path: answer.text for path, answer in answers.items() if answer.status_code == 200}
        assert "pub.a text" in shown["/ui/messages"]
        return {path for path, text in shown.items() if re.search("hidden[._-]|store=hidden", text)}

    assert leaking(viewer) == set()
    assert len(leaking(admin)) > 15
    viewer.get("/ui/history", 403)
    assert set(viewer.get("/ui/history", subscription="pub.a")) == {"time", "lag"}
