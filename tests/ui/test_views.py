"""What the pages hold, with no browser."""

import html
import re
import time

import pytest
from bus_core.web.ui.pages import PAGES
from bus_core.web.ui.views import messages

from bus_core.statements import statements
from tests.access.test_topics import kill_all
from tests.query.asking import children, column, put_report


def get(bus, path, status=200, **query):
    response = bus.http.get(path, query_string=query or None)
    assert response.status_code == status, response.text
    return response.text


def listed_topics(page):
    return re.findall(r'data-erase="([^"]*)"', page)


def test_the_ui_has_only_get_routes_besides_its_login(bus):
    rules = [r for r in bus.http.application.url_map.iter_rules() if r.endpoint.startswith("ui.")]
    assert len(rules) > len(PAGES)
    changing = [rule.rule for rule in rules if rule.methods - {"GET", "HEAD", "OPTIONS"}]
    assert sorted(changing) == ["/ui/login", "/ui/logout"]


def test_100_000_topics_are_searched_sorted_and_paged(bus):
    bus.batch([{"topic": f"t.{n:05}"} for n in (*range(100_000), 77, 77, 5)])
    assert listed_topics(get(bus, "/ui/topics")) == [f"t.{n:05}" for n in range(100)]
    assert listed_topics(get(bus, "/ui/topics", offset=99_998)) == ["t.99998", "t.99999"]
    assert listed_topics(get(bus, "/ui/topics", order="count"))[:2] == ["t.00077", "t.00005"]
    assert listed_topics(get(bus, "/ui/topics", search="T.4242")) == [
        f"t.4242{n}" for n in range(10)
    ]
    assert listed_topics(get(bus, "/ui/topics", search="t.?0000", offset=9)) == ["t.90000"]
    assert len(get(bus, "/")) < 30_000


def test_a_long_search_goes_on_in_further_requests(bus, monkeypatch):
    monkeypatch.setattr(messages, "PATIENCE", 0)
    bus.batch([{"topic": "a", "key": str(n % 2000), "text": f"n{n}"} for n in range(5000)])
    pages = [get(bus, "/ui/messages", key="7")]
    while rest := re.search(r'hx-get="([^"]*)" hx-trigger="load"', pages[-1]):
        pages.append(get(bus, html.unescape(rest[1])))
    assert len(pages) > 1
    assert re.findall(r">n(\d+)<", "".join(pages)) == ["4007", "2007", "7"]


def test_each_example_gives_rows(open_bus, clock):
    clock.ns = time.time_ns()
    bus = open_bus()
    bus.batch([{"topic": "a", "key": "k", "tags": {"t": "1"}, "data": {"id": 1}}])
    bus.call("PUT", "/v1/subscriptions/s", {})
    [leased] = bus.call("POST", "/v1/subscriptions/s/receive")["messages"]
    bus.call("POST", "/v1/subscriptions/s/nack", {"receipts": [leased["receipt"]], "dead": True})
    for sql in statements("ui_examples").values():
        assert "1 row" in get(bus, "/ui/sql/result", sql=sql), sql


def test_odd_values_and_huge_cells_are_shown_briefly(bus):
    sql = """SELECT repeat('x', 5000000), '\\xFF\\x00'::BLOB, 'hi'::BLOB, NULL::INT, 'nan'::DOUBLE,
             'infinity'::TIMESTAMPTZ, TIMESTAMPTZ '2027-01-01 00:00:00.5Z', [1, 2]"""
    cells = re.findall(r"<td[^>]*>(.*?)</td>", get(bus, "/ui/sql/result", sql=sql))
    assert [re.sub("<.*?>", "", cell) for cell in cells] == [
        *("x" * 400 + "…", "ff 00", "hi", "null", "nan", "infinity"),
        *("2027-01-01 00:00:00.500000", "[1,2]"),
    ]


def test_a_damaged_file_is_reported_and_the_pages_to_deal_with_it_still_work(bus):
    bus.publish("orders", "lost", tag="a:b")
    [file] = bus.rotate()
    bus.call("PUT", "/v1/subscriptions/stuck", {"tags": {"a": "b"}})
    (bus.root / file["path"]).unlink()
    bus.restart()
    assert "is damaged" in get(bus, "/ui/messages", 500)
    assert "is damaged: it is missing" in get(bus, "/")
    assert "damaged" in get(bus, "/ui/files")
    assert "is damaged" in get(bus, "/ui/messages/export", 500)
    assert re.search("stuck.*damaged", get(bus, "/ui/subscriptions"))
    assert "is damaged" in get(bus, "/ui/subscriptions/stuck/progress")
    assert re.search("is damaged.*New position", get(bus, "/ui/subscriptions/stuck"), re.S)


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/ui/messages?tag=plain", 400, "write it as name:value"),
        ("/ui/messages?from=last:3", 400, "takes a time"),
        ("/ui/messages?tpoic=a", 400, "Unknown parameter"),
        ("/ui/messages/9", 404, "no message with seq 9"),
        ("/ui/messages/nine", 400, "seq in the path"),
        ("/ui/topics?offset=-1", 400, "offset"),
        ("/ui/reports?name=absent", 404, "no report"),
    ],
)
def test_a_wrong_address_gets_a_page_that_names_the_cause(bus, path, status, cause):
    page = get(bus, path, status)
    assert cause in page
    assert 'aria-label="Pages"' in page


def test_a_report_with_its_own_day_column_shows_the_chosen_days_rows(bus):
    put_report(bus, "weekly", "2027-01-01", day=["Friday"], n=[1])
    put_report(bus, "weekly", "2027-01-02", day=["Saturday"], n=[2])
    for day, shown in (("2027-01-01", {"Friday"}), ("all", {"Friday", "Saturday"})):
        page = get(bus, "/ui/reports", name="weekly", day=day)
        assert set(re.findall("Friday|Saturday", page)) == shown


@pytest.mark.parametrize("own", [(), ("day",), ("Day", "report_day")])
def test_open_in_sql_gives_the_rows_that_the_reports_page_shows(bus, own):
    put_report(bus, "r", "2027-01-01", n=[1])
    put_report(bus, "r", "2027-01-02", n=[2], **{name: ["Friday"] for name in own})
    for day, shown in (("2027-01-01", [1]), ("2027-01-02", [2]), ("all", [1, 2])):
        link = re.search(r'"([^"]*)">Open in SQL', get(bus, "/ui/reports", name="r", day=day))[1]
        query = re.search(r">\n(.*)</textarea>", get(bus, html.unescape(link)))[1]
        assert column(bus, f"SELECT n FROM ({html.unescape(query)}) ORDER BY n") == shown


def test_the_process_for_queries_starts_with_the_first_page_and_not_before(bus):
    bus.publish("a")
    bus.read()
    assert children(bus) == []
    for path in ("/", "/ui/topics"):
        get(bus, path)
    [child] = children(bus)
    assert (column(bus, "SELECT topic FROM messages"), children(bus)) == (["a"], [child])


def test_resending_a_dead_or_redriven_letter_offers_its_original_topic(bus):
    def offered(pattern):
        [letter] = bus.read(topic=pattern)
        page = get(bus, "/ui/publish", resend=letter["seq"])
        return re.search(r'name="topic"[^>]* value="([^"]*)"', page)[1], "bus.seq" in page

    bus.publish("orders")
    bus.call("PUT", "/v1/subscriptions/jobs", {})
    kill_all(bus, "jobs")
    assert offered("!dead/*") == ("orders", False)
    bus.call("POST", "/v1/subscriptions/jobs/redrive")
    assert offered("!redriven/*") == ("orders", False)
