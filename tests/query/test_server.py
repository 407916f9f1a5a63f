import json
import subprocess

import pytest

from bus_core.errors import InvalidSqlError, LimitReachedError
from tests.harness import BUS, is_running, wait_until
from tests.query.asking import SLOW, put_report

LOW_ULIMIT = ("sh", "-c", 'ulimit -n 64 && exec "$@"', "-")


def test_the_client_and_the_command_give_results_and_say_when_they_are_cut(start_server):
    server = start_server(config="sql_max_rows = 2")
    with server.client() as bus:
        bus.publish("orders", {"id": 1712238412889623552})
        bus.publish("notes", b"=\x1b[2J\xff")
        assert bus.sql("SELECT seq FROM messages ORDER BY seq")["seq"].to_pylist() == [1, 2]
        with pytest.raises(LimitReachedError):
            bus.sql("FROM range(3)")
        with pytest.raises(InvalidSqlError, match="nope"):
            bus.sql("SELECT nope FROM messages")
    query = "SELECT topic, (data->>'id')::BIGINT AS id, payload FROM messages ORDER BY seq"
    assert server.run("sql", "-", stdin=query).stdout.splitlines() == [
        "topic                    id  payload",
        'orders  1712238412889623552  {"id":1712238412889623552}',
        "notes                        =\\x1b[2J\\udcff",
    ]
    cut = server.run("sql", "FROM range(3)", "--format", "json")
    assert (json.loads(cut.stdout)["rows"], "truncated" in cut.stderr) == ([[0], [1]], True)
    cut = server.run("sql", "FROM range(3)", "--format", "csv")
    assert (cut.stdout, cut.returncode) == ("range\n0\n1\n", 1)


def test_a_running_query_ends_with_a_killed_server(server):
    def querying():
        family = server.worker.children()
        return [child for child in family if any(".duckdb" in f.path for f in child.open_files())]

    with server.client() as bus:
        bus.publish("a", b"")
        bus.rotate()
    command = [*BUS, "sql", SLOW, "--url", server.url]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as asking:
        try:
            [child] = wait_until(querying)
            server.process.kill()
            wait_until(lambda: not is_running(child), 10)
        finally:
            asking.kill()


def test_a_query_reads_more_files_than_may_be_open(open_bus, start_server):
    count = 70
    bus = open_bus(stores=[{"name": "{topic}", "topics": ["*"]}])
    bus.batch([{"topic": f"t{n}", "data": {"n": n}} for n in range(count)])
    assert len(bus.rotate()) == count
    for year in range(1930, 2000):
        put_report(bus, "r", f"{year}-01-01", n=[1])
    bus.close()
    with start_server(root=bus.root, wrapper=LOW_ULIMIT).client() as client:
        [row] = client.sql(
            "SELECT count(*) AS pairs, sum((a.data->>'n')::INTEGER) AS total, "
            "(SELECT sum(n) FROM reports.r) AS days "
            "FROM messages a JOIN messages b ON a.store = b.topic"
        ).to_pylist()
        assert row == {"pairs": count, "total": sum(range(count)), "days": 70}
        assert len(client.sql("FROM messages LIMIT 20")) == 20
