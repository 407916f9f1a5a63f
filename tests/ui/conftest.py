"""Every browser test runs under a path prefix, and fails on a script error, on anything that the
content security policy blocks, and on a request that leaves the prefix.
"""

import json
import urllib.request
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import Server, require

PREFIX = "/ops/bus"
PATIENCE_MS = 30_000
REFUSALS = ("Failed to load resource: the server responded with a status of 4", "Response Status")


class Site:
    """A real server, and its API for what a test sets up or checks."""

    def __init__(self, root):
        self.server = Server(root, config=f'url_prefix = "{PREFIX}"\n')
        self.url = self.server.url + PREFIX

    def fetch(self, method, path, body=None, **query):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        url = f"{self.url}{path}?{urlencode(query, doseq=True)}"
        with urllib.request.urlopen(urllib.request.Request(url, data, method=method)) as answer:
            return answer.read()

    def call(self, method, path, body=None, **query):
        return json.loads(self.fetch(method, path, body, **query))

    def publish(self, *messages):
        """The last seq."""
        return self.call("POST", "/v1/messages", messages)["last_seq"]

    def read(self, topic):
        return self.call("GET", "/v1/messages", topic=topic)["messages"]


def _serve(root):
    site = Site(root)
    try:
        site.server.start()
        yield site
    finally:
        site.server.kill()


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """For tests that keep to topics of their own."""
    yield from _serve(tmp_path_factory.mktemp("ui") / "bus")


@pytest.fixture
def empty_site(tmp_path):
    yield from _serve(tmp_path / "bus")


# While Playwright runs, its event loop keeps other tests from starting theirs.
@pytest.fixture(scope="package")
def browser():
    chromium = require("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, request):
    site = request.getfixturevalue("empty_site" if "empty_site" in request.fixturenames else "site")
    context = browser.new_context(base_url=f"{site.url}/", timezone_id="Asia/Kolkata")
    context.set_default_timeout(PATIENCE_MS)
    page, faults = context.new_page(), []

    def check_console(line):
        expected = line.text.startswith(REFUSALS) or site.server.process.poll() is not None
        if line.type == "error" and not expected:
            faults.append(line.text)

    def check_request(sent):
        if not sent.url.startswith((f"{site.url}/", "blob:")):
            faults.append(sent.url)

    page.on("console", check_console)
    page.on("request", check_request)
    page.on("pageerror", faults.append)
    yield page
    context.close()
    assert not faults
