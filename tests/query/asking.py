"""Ways to ask a bus in this process, and to watch its child."""

import io

import gevent
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from bus_core.patterns import Patterns

SLOW = "SELECT count(*) FROM (SELECT sleep_ms(60000) AS s, * FROM messages) WHERE s IS NULL"


def ask(bus, query, status=200, **more):
    return bus.call("POST", "/v1/sql", {"sql": query, **more}, status)


def rows(bus, query):
    answer = ask(bus, query)
    assert not answer["truncated"]
    return answer["rows"]


def column(bus, query):
    return [value for (value,) in rows(bus, query)]


def seen(bus, query, *patterns):
    """The first column, for a caller that is limited to these topics."""
    return bus.core.sql.run(query, visible=Patterns.parse(patterns)).table.column(0).to_pylist()


def put_report(bus, name, day, /, **columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    bus.call("PUT", f"/v1/reports/{name}/{day}", sink.getvalue())


def children(bus):
    family = psutil.Process().children()
    return [child for child in family if child.cmdline()[-1:] == [str(bus.root)]]


def start(bus, query=SLOW, status=400):
    """A greenlet that asks, once its query has opened a file."""
    running = gevent.spawn(ask, bus, query, status)
    with gevent.Timeout(30):
        while not any(
            file.path.endswith(".duckdb") for child in children(bus) for file in child.open_files()
        ):
            gevent.sleep(0.01)
    return running
