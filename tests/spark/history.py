"""Messages on both sides of a midnight, and what DuckDB alone makes of them."""

import random
from datetime import date, datetime, time

import duckdb
import pytest

from bus_core.days import parse_zone
from bus_core.times import SECOND
from tests.harness import FakeClock, LocalBus

DAYS = (date(2024, 10, 26), date(2024, 10, 27))
TOPICS = ("orders.created", "orders.paid", "clicks", "it's, odd/é")
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def _message(chance, now_ns):
    message = {"topic": chance.choice(TOPICS), "tags": {"region": chance.choice(["eu", "us"])}}
    if message["topic"].startswith("orders"):
        amount = chance.randrange(10_000) / 100
        message["data"] = {"country": chance.choice(["DE", "IN", "BR"]), "amount": amount}
    else:
        message["text"] = "x" * chance.randrange(300)
    if chance.random() < 0.8:
        message["key"] = f"user{chance.randrange(12)}"
    if chance.random() < 0.8:
        message["transmit_time"] = now_ns - chance.randrange(-50, 999) * 1000 * 10 ** (now_ns % 5)
    if chance.random() < 0.7:
        message["event_time"] = now_ns - chance.randrange(30 * 3600 * SECOND)
    return message


def write_history(root, zone, **settings):
    """From 22:00 to past 04:00 in the zone. Europe's clocks went back in that night."""
    chance = random.Random(7)
    clock = FakeClock(datetime.combine(DAYS[0], time(22), parse_zone(zone)).isoformat())
    bus = LocalBus(root, clock, **{"timezone" if "/" in zone else "utc_offset": zone}, **settings)
    for step in range(44):
        bus.batch([_message(chance, clock.ns) for _ in range(20)])
        clock.advance(600)
        clock.ns += step % 2
        if step == 25:
            bus.rotate()
    bus.rotate()
    bus.close()


_EXPECTED = {
    "traffic": """
        SELECT topic, hour_of(receive_ns), count(*), sum(size), count(DISTINCT key),
               quantile_cont(size, 0.5), quantile_cont(size, 0.95), quantile_cont(size, 0.99),
               quantile_cont(ms, 0.5), quantile_cont(ms, 0.95), quantile_cont(ms, 0.99)
        FROM (SELECT *, (receive_ns - transmit_ns) / 1e6 AS ms FROM messages)
        GROUP BY ALL ORDER BY 1, 2""",
    "events": """
        SELECT topic, hour_of(coalesce(event_ns, receive_ns)), count(*), sum(size),
               count(*) FILTER (event_ns IS NULL)
        FROM messages GROUP BY ALL ORDER BY 1, 2""",
    "revenue": """
        SELECT decode(payload) ->> 'country', count(*),
               sum((decode(payload) ->> 'amount')::DECIMAL(18, 2))
        FROM messages WHERE topic LIKE 'orders.%' GROUP BY ALL ORDER BY 3 DESC, 1""",
    "top_customers": """
        SELECT key, sum((decode(payload) ->> 'amount')::DECIMAL(18, 2))
        FROM messages WHERE topic LIKE 'orders.%' GROUP BY ALL ORDER BY 2 DESC, 1""",
}


def assert_as_duckdb_makes_it(server, name, day, minutes_east):
    with server.client() as bus, duckdb.connect() as duck:
        files = bus.files(first_day=day, last_day=day)
        rows = duck.sql(
            "FROM read_duckdb(?)", params=[[str(server.root / file.path) for file in files]]
        )
        rows.create_view("messages")
        shift = minutes_east * 60
        duck.execute(
            f"CREATE MACRO hour_of(ns) AS (ns // {SECOND} + {shift}) // 3600 * 3600 - {shift}"
        )
        expected = duck.sql(_EXPECTED[name]).fetchall()
        report = bus.report(name, day).to_pylist()
    made = [
        tuple(int(v.timestamp()) if isinstance(v, datetime) else v for v in row.values())
        for row in report
    ]
    assert expected
    assert made == [
        tuple(pytest.approx(v, abs=1e-6) if isinstance(v, float) else v for v in row)
        for row in expected
    ]
