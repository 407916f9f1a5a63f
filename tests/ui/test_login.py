"""A real browser logs in, and another origin's page gets nothing."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from bus_core.access import keyring

pytestmark = pytest.mark.xdist_group("ui")
ASK = """async (url) => {
    const blindly = {mode: "no-cors", credentials: "include"};
    await fetch(`${url}/v1/topics/forged`, {...blindly, method: "POST"});
    await fetch(`${url}/v1/messages`, blindly);
}"""


class Blank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_a_user_logs_in_and_out_and_another_origin_can_do_nothing_meanwhile(browser, empty_site):
    site = empty_site
    with browser.new_context() as context, ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page, foreign = context.new_page(), context.new_page()
        foreign.goto(f"http://127.0.0.1:{other.server_port}")
        other.shutdown()
        foreign.evaluate(ASK, site.url)

        secret = keyring.create(site.server.root, "me", ["admin"])
        page.goto(f"{site.url}/ui/publish?topic=mine")
        page.get_by_label("Token").fill(secret)
        page.get_by_role("button", name="Log in").click()
        page.get_by_role("button", name="Publish").click()
        page.wait_for_url("**/ui/messages/*")
        foreign.evaluate(ASK, site.url)
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Token")).to_be_visible()

    with site.server.client(token=secret) as bus:
        assert [each.topic for each in bus.topics().topics] == ["mine"]
    request = Request(f"{site.url}/metrics", headers={"Authorization": f"Bearer {secret}"})
    with urlopen(request) as answer:
        refused = re.findall(r'route="(\w+) /v1/.*status="403"} (\d)', answer.read().decode())
    assert sorted(refused) == [("GET", "2"), ("POST", "2")]
