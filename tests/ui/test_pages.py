import hashlib
import io
import json
import re
import subprocess
from datetime import UTC, datetime
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from tests.harness import require
from tests.ui.browsing import answer, downloaded, figure, press, told

pytestmark = pytest.mark.xdist_group("ui")


def put_report(site, name, day, rows):
    pq.write_table(pa.Table.from_pylist(rows), parquet := io.BytesIO())
    site.call("PUT", f"/v1/reports/{name}/{day}", parquet.getvalue())
    return parquet.getvalue()


def test_the_overview_teaches_an_empty_bus_follows_it_and_notices_when_it_stops(page, empty_site):
    require("curl")
    page.goto("")
    expect(figure(page, "Messages")).to_have_text("0")
    subprocess.run(page.locator(".command pre").first.inner_text(), shell=True, check=True)
    state = empty_site.server.root / "airflow" / "pipeline.json"
    state.parent.mkdir()
    state.write_text(json.dumps({"state": "failed", "url": "", "detail": "No Java."}))

    expect(figure(page, "Messages")).to_have_text("1")
    expect(page.get_by_role("link", name="orders.created")).to_be_visible()
    expect(page.get_by_text("The pipeline has failed. No Java.")).to_be_visible()
    expect(page.locator(".chart canvas").first).to_be_visible()
    empty_site.call("PUT", "/v1/subscriptions/behind", {})
    expect(page.locator(".u-legend", has_text="All subscriptions")).to_contain_text("ions1")

    empty_site.server.kill()
    expect(page.get_by_role("alert")).to_contain_text("not answering")


def test_a_topic_is_found_by_keyboard_and_erased_only_after_confirming(page, site):
    site.publish(*({"topic": topic} for topic in ["Erase.me"] * 3 + ["erase.not", "other"]))
    page.goto("ui/topics")
    page.keyboard.press("/")
    page.keyboard.type("ERASE.")
    expect(page.locator("#found td.fill")).to_have_text(["Erase.me", "erase.not"])
    expect(page).to_have_url(re.compile(r"search=ERASE\.$"))

    for keys in (["Enter"], ["Tab", "Enter"]):
        assert len(site.read("Erase.me")) == 3
        page.get_by_role("button", name="Erase Erase.me").press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("This removes 3 messages")
        for key in keys:
            page.keyboard.press(key)
        expect(page.get_by_role("dialog")).to_be_hidden()
    told(page, "Erased 3 messages.")
    assert (len(site.read("Erase.me")), len(site.read("erase.not"))) == (0, 1)

    page.get_by_role("searchbox").fill("re:(")
    expect(page.get_by_role("alert")).to_contain_text("not an RE2 expression")


def test_rotating_seals_a_file_that_can_be_downloaded(page, site):
    site.publish({"topic": "ledger.entry"})
    page.goto("ui/files?store=ledger")
    press(page, "Rotate now")
    answer(page, "Rotate now")
    told(page, "Sealed")
    [file] = site.call("GET", "/v1/files", store="ledger")["files"]
    expect(page.locator("#files")).to_contain_text(file["day"])
    content = downloaded(page, page.get_by_role("link", name="Download"))
    assert hashlib.sha256(content).hexdigest() == file["sha256"]


def test_a_report_is_charted_by_day_and_measure(page, site):
    for day in (1, 2):
        rows = [
            {"shop": shop, "hour": datetime(2027, 1, day, hour, tzinfo=UTC)}
            | {"sold": sold * day, "wait_p95": float(hour + sold)}
            for shop, sold in (("it's", 1), ("b", 10))
            for hour in (3, 4)
        ]
        parquet = put_report(site, "sales", f"2027-01-0{day}", rows)
    leaders = page.locator("#leaders tr")
    page.goto("ui/reports?name=sales")
    expect(leaders).to_have_text(["b 40", "it's 4"])
    expect(page.locator(".u-legend")).to_contain_text("b20it's2")
    expect(page.locator(".result tbody tr").first).to_contain_text("it's2027-01-02 03:00:00")
    assert downloaded(page, page.get_by_role("link", name="Parquet")) == parquet
    page.get_by_label("Day").select_option("All days")
    expect(leaders).to_have_text(["b 60", "it's 6"])
    page.get_by_label("Measure").select_option("wait_p95")
    expect(leaders).to_have_text(["b 14", "it's 5"])


def test_the_console_runs_a_query_shows_errors_and_downloads_all_rows(page, site):
    page.goto("ui/sql")
    expect(page.locator(".schema dl").first).to_contain_text("receive_time")
    page.get_by_label("Query").fill("SELECT nothing FROM messages")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("nothing")
    page.get_by_label("Query").fill("SELECT range AS n FROM range(600)")
    press(page, "Run")
    expect(page.get_by_role("heading", name="The first 500 rows")).to_be_visible()
    expect(page).to_have_url(re.compile(r"sql=SELECT\+range"))
    csv = downloaded(page, page.get_by_role("button", name="Download CSV"))
    assert csv.decode().split()[1:] == [str(n) for n in range(600)]
    page.get_by_label("Examples").select_option("Tags in use")
    expect(page.get_by_label("Query")).to_have_value(re.compile("map_entries"))


def test_the_api_page_shows_every_operation_and_links_to_schemas(page, site):
    paths = site.call("GET", "/openapi.json")["paths"]
    page.goto("ui/api")
    expect(page.locator(".method")).to_have_count(sum(map(len, paths.values())))
    page.locator("#erase summary").click()
    page.locator("#erase").get_by_role("link", name="Erase", exact=True).click()
    expect(page.locator("#schema-Erase").get_by_text("dry_run")).to_be_visible()


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    page.emulate_media(color_scheme="dark")
    page.goto("ui/topics")
    expect(page.locator("html")).to_have_css("background-color", "rgb(15, 18, 20)")
    page.get_by_label("Theme").select_option("Light")
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(246, 247, 246)")


def test_markup_in_users_text_stays_text_and_long_text_fits_a_narrow_screen(page, site):
    text = "\"'><u class=injected>{{7}}" + "W" * 80
    path = "/v1/subscriptions/" + quote(text)
    seq = site.publish(
        {"topic": text, "key": text, "id": text, "tags": {text: text}, "data": {text: text}}
    )
    site.call("PUT", path, {"topics": [text], "tags": {text: text}})
    [leased] = site.call("POST", f"{path}/receive", consumer=text)["messages"]
    nack = {"receipts": [leased["receipt"]], "dead": True, "reason": text}
    site.call("POST", f"{path}/nack", nack)
    site.call("POST", "/v1/rotate")
    put_report(site, "marked", "2027-01-01", [{text: text, f"n{text}": 1}])

    page.set_viewport_size({"width": 360, "height": 700})
    for address in (
        "",
        "ui/topics?search=injected",
        f"ui/messages?key={quote(text)}",
        f"ui/messages/{seq}",
        f"ui/messages/{seq}?view=text",
        f"ui/publish?resend={seq}",
        "ui/subscriptions",
        f"ui/subscriptions/{quote(text)}",
        f"ui/subscriptions/missing{quote(text)}",
        "ui/files",
        "ui/reports?name=marked",
        f"ui/sql/result?sql=FROM messages WHERE seq = {seq}",
    ):
        policy = page.goto(address).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert "class=injected&gt;" in page.locator("body").inner_html(), address
        assert page.locator(".injected").count() == 0, address
        if page.title():
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
