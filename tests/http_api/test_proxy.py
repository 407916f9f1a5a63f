"""Reverse proxies, other origins and a real browser."""

import json
import re
import time
from html import unescape
from urllib.parse import urljoin

import pytest
import requests
from playwright.sync_api import sync_playwright

import bus_core
from tests.harness import free_port, require, wait_until
from tests.http_api.conftest import listens
from tests.http_api.recipes import recipe
from tests.http_api.test_streams import EVENTS, parse

ORIGIN = "https://app.example.com"


@pytest.fixture
def nginx(spawn, tmp_path):
    def start(locations, port=None):
        port, config = port or free_port(), tmp_path / "nginx.conf"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{kind}_temp_path {tmp_path / kind};" for kind in kinds)
        config.write_text(
            f"daemon off; master_process off; pid {tmp_path / 'nginx.pid'}; events {{}}\n"
            f"http {{ access_log off; {folders}"
            f"server {{ listen 127.0.0.1:{port};\n{locations}}} }}"
        )
        spawn("nginx", "-e", "stderr", "-c", config)
        wait_until(lambda: listens(port))
        return f"http://127.0.0.1:{port}"

    return start


@pytest.mark.xdist_group("http")
def test_each_event_passes_a_default_nginx_within_a_second(shared_server, nginx):
    url = nginx(f"location / {{ proxy_pass {shared_server.url}; }}")
    with requests.get(
        f"{url}/v1/messages?topic=live", headers=EVENTS, stream=True, timeout=10
    ) as got:
        events = (event for event in parse(got.iter_content(1)) if "data" in event)
        for text in "abc":
            requests.post(f"{url}/v1/topics/live", text).raise_for_status()
            acknowledged = time.monotonic()
            assert json.loads(next(events)["data"])["text"] == text
            assert time.monotonic() - acknowledged < 1


@pytest.mark.xdist_group("http")
def test_the_api_the_client_and_the_ui_work_under_a_prefix(shared_server, nginx):
    url = nginx(recipe("nginx", shared_server.url)) + "/bus"
    requests.post(f"{url}/v1/topics/proxied//a", "by hand").raise_for_status()
    with bus_core.connect(url) as client:
        client.publish("proxied//a", bytes(2 << 20))
        assert [message.size for message in client.read("proxied//a", follow=False)] == [7, 2 << 20]
    assert requests.get(f"{url}/openapi.json").json()["servers"] == [{"url": "/bus"}]
    links = set(re.findall(r'(?:href|src)="(/[^"]*)"', requests.get(f"{url}/ui/api").text))
    assert {requests.get(urljoin(url, unescape(link))).status_code for link in links} == {200}


@pytest.mark.parametrize(
    ("setting", "header", "path", "root"),
    [
        ("", "/a/b/", "/a/b/openapi.json", "/a/b"),
        ("", "/a/b", "/openapi.json", "/a/b"),
        ("", "/open", "/openapi.json", "/open"),
        ("bus/", "", "/bus/openapi.json", "/bus"),
        ("/bus", "/other", "/openapi.json", "/bus"),
        *(
            ("", odd, "/openapi.json", "/")
            for odd in ("//x.example", "/\\x", "/..", '/"', "http://x")
        ),
    ],
)
def test_the_prefix_becomes_the_script_root(open_bus, setting, header, path, root):
    got = open_bus(url_prefix=setting).http.get(path, headers={"X-Forwarded-Prefix": header})
    assert got.json["servers"] == [{"url": root}]


@pytest.mark.parametrize(
    ("origins", "allowed"),
    [([], None), ([f"{ORIGIN}.evil"], None), ([f"{ORIGIN}/"], ORIGIN), (["*"], ORIGIN)],
)
def test_cors_is_off_until_the_origin_is_configured(open_bus, origins, allowed):
    http = open_bus(cors_origins=origins).http
    for method, path in (("GET", "messages"), ("GET", "messages?from=x"), ("OPTIONS", "erase")):
        headers = http.open(f"/v1/{path}", method=method, headers={"Origin": ORIGIN}).headers
        assert headers.get("Access-Control-Allow-Origin") == allowed
        assert "Access-Control-Allow-Credentials" not in headers


def test_chromium_resumes_across_a_stop_and_a_kill(start_server, nginx):
    """One stream is from another origin, and one goes through the proxy."""
    chromium, port = require("chromium"), free_port()
    server = start_server(config=f'cors_origins = ["http://127.0.0.1:{port}"]')
    blank = "location = / { default_type text/html; return 200 '<p>'; }\n"
    site = nginx(blank + recipe("nginx", server.url), port)
    with sync_playwright() as playwright, server.client() as client:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(site)
        client.publish("orders.old", "before now")
        for name, url in (("direct", server.url), ("proxied", f"{site}/bus")):
            show = f"window.{name} = []; const show = (message) => {name}.push(message.text);"
            page.evaluate(f"() => {{ {show} {recipe('js', url)} }}")
        wait_until(lambda: client.status().waiters == 2)
        sent = []
        for interrupt in (server.stop, server.kill):
            interrupt()
            server.start()
            for _ in range(20):
                sent.append(str(len(sent)))
                client.publish("orders.new", sent[-1])
            page.wait_for_function(f"Math.min(direct.length, proxied.length) >= {len(sent)}")
        answer = page.evaluate(
            """async (url) => {
                const headers = {"Content-Type": "text/x-preflighted"};
                await fetch(`${url}/v1/topics/orders.web`, {method: "POST", headers, body: "web"});
                const page = await fetch(`${url}/v1/messages?topic=orders.web`);
                return page.headers.get("Bus-Count");
            }""",
            server.url,
        )
        page.wait_for_function("direct.includes('web') && proxied.includes('web')")
        assert page.evaluate("[direct, proxied]") == [[*sent, "web"]] * 2
        assert answer == "1"
