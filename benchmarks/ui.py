"""How long the server takes to give each page of the admin UI, with 10 million messages."""

import io
import json
import time
import urllib.request
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import bus_core
from benchmarks.events import Events
from benchmarks.processes import bus_server
from benchmarks.results import Row

BATCH = 10_000
TOPICS = 1000
STORES = 8
DEAD_LETTERS = 200
TARGET_MS = 200


def _fetch(url: str, method: str = "GET", body: object = None) -> bytes:
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, method=method)) as answer:
        content: bytes = answer.read()
    return content


def _report() -> bytes:
    """As many rows as a day of `traffic` has."""
    hours = [datetime(2027, 1, 1, hour, tzinfo=UTC) for hour in range(24)]
    rows = [
        {"topic": f"topic.{n}", "hour": hour, "messages": n + 1, "bytes": 200 * (n + 1)}
        for n in range(TOPICS)
        for hour in hours
    ]
    pq.write_table(pa.Table.from_pylist(rows), parquet := io.BytesIO())
    return parquet.getvalue()


def _fill(url: str, batches: int) -> int:
    """Returns the seq of a message in the middle of the log."""
    events, seqs = Events(), []
    names = pa.array([f"store{n % STORES}.topic{n}" for n in range(TOPICS)])
    topics = names.take(np.arange(BATCH) % TOPICS)
    with bus_core.connect(url) as bus:
        bus.publish("store0.rare", {"first": True}, key="needle")
        for number in range(1, batches + 1):
            seqs.append(bus.publish_batch(events.arrow(BATCH).set_column(0, "topic", topics)))
            if number % 250 == 0 or number == batches:
                _fetch(f"{url}/v1/rotate", "POST")
    behind = f"{url}/v1/subscriptions/behind"
    _fetch(behind, "PUT", {"topics": ["store*.topic*"]})
    _fetch(f"{url}/v1/subscriptions/tagged", "PUT", {"tags": {"region": "eu-west"}})
    leased = json.loads(_fetch(f"{behind}/receive?limit={DEAD_LETTERS}", "POST"))["messages"]
    nack = {"receipts": [each["receipt"] for each in leased], "dead": True, "reason": "refused"}
    _fetch(f"{behind}/nack", "POST", nack)
    _fetch(f"{url}/v1/reports/traffic/2027-01-01", "PUT", _report())
    return seqs[batches // 2].first_seq or 0


def _pages(count: int, middle: int) -> list[tuple[str, str, str]]:
    """Each page's name, its path and a text that it must hold."""
    return [
        ("Overview", "/", f"{count + 1:,}"),
        ("Overview's charts", "/ui/history?seconds=3600", '"lag"'),
        ("Topics", "/ui/topics?order=count", f"{TOPICS + 1:,} topics"),
        ("Topic search", "/ui/topics?search=topic99", "11 topics"),
        ("Messages", "/ui/messages", "store7.topic999"),
        ("Messages of one topic", "/ui/messages?topic=store0.topic0", "store0.topic0</a>"),
        ("Messages of a quiet topic", "/ui/messages?topic=store0.rare", "needle"),
        ("Messages by tag", "/ui/messages?tag=region:eu-west", "store7.topic999"),
        ("Messages by a rare key, one step", "/ui/messages?key=needle", 'class="aside'),
        ("Old messages", f"/ui/messages?until=seq:{middle + 60}", f">{middle + 59}<"),
        ("Live tail", f"/ui/messages/newer?after={middle}", "store7.topic999"),
        ("A message", f"/ui/messages/{middle}", "session"),
        ("Its subscriptions", f"/ui/messages/{middle}/standings", "tagged"),
        ("Edit and resend", f"/ui/publish?resend={middle}", "session"),
        ("Subscriptions", "/ui/subscriptions", f"{count - DEAD_LETTERS:,}"),
        ("A subscription", "/ui/subscriptions/behind", "refused"),
        ("Files", "/ui/files", "sealed"),
        ("Reports", "/ui/reports", f"{24 * TOPICS:,}</td>"),
        ("SQL console", "/ui/sql", "reports.traffic"),
        ("API", "/ui/api", "/v1/messages"),
    ]


def _milliseconds(url: str, expected: str) -> float:
    began = time.perf_counter()
    page = _fetch(url)
    elapsed = time.perf_counter() - began
    if expected not in page.decode():
        raise RuntimeError(f"{url} does not hold {expected!r}")
    return elapsed * 1000


def run(scale: float) -> list[Row]:
    """The first load of each page is among the samples, and is usually the slowest."""
    batches = max(round(scale * 10_000_000 / BATCH), 1)
    with bus_server() as server:
        pages = _pages(batches * BATCH, _fill(server.url, batches))
        return [
            Row(
                f"UI at {batches * BATCH:,} messages: {name}",
                "ms",
                [_milliseconds(server.url + path, expected) for _ in range(7)],
                at_most=TARGET_MS,
            )
            for name, path, expected in pages
        ]
