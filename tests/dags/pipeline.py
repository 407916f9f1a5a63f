"""A real `bus up`, Airflow's REST API, and the counts that reports must equal."""

import contextlib
import json
import os
import urllib.request
from datetime import datetime, time, timedelta
from importlib.util import find_spec
from urllib.parse import quote

import duckdb
import psutil
import pytest

from bus_core.days import parse_zone
from bus_core.times import SECOND
from tests.harness import FakeClock, LocalBus, Server, free_port, is_running, wait_until

SLOW = 300


def need_pipeline():
    if not (find_spec("airflow") and find_spec("pyspark")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the `pipeline` extra")


def fill_past_days(root, offset, count):
    """Leaves the last `count` days unsealed, each with messages at its first and last instant."""
    zone = parse_zone(offset)
    days = [datetime.now(zone).date() - timedelta(days=back) for back in range(count, 0, -1)]
    clock = FakeClock()
    clock.ns = int(datetime.combine(days[0], time(), zone).timestamp()) * SECOND
    bus = LocalBus(root, clock, utc_offset=offset)
    for number in range(1, count + 1):
        for topic, stay in (("first", 1800), ("clicks.a", 1800), ("clicks.a", 82_799)):
            bus.batch([{"topic": topic, "text": "x" * size} for size in range(number * 3)])
            clock.advance(stay)
        clock.ns += SECOND - 1000
        bus.publish("last", "before midnight")
        if number < count:
            clock.ns += 1000
    bus.close()
    return days


def duckdb_counts(root, offset):
    """(day, topic, hour's start in seconds): (messages, bytes), from the files alone."""
    shift = int(parse_zone(offset).utcoffset(None).total_seconds())
    # The server's own stores have a `~` in their folder's name.
    files = [str(path) for path in root.glob("stores/*/*.duckdb") if "~" not in path.parent.name]
    rows = duckdb.execute(
        """
        SELECT DATE '1970-01-01' + (local // 86400)::INTEGER, topic, local // 3600 * 3600 - $shift,
               count(*), sum(octet_length(payload))
        FROM (SELECT *, receive_ns // 1000000000 + $shift AS local FROM read_duckdb($files))
        GROUP BY ALL
        """,
        {"shift": shift, "files": files},
    ).fetchall()
    return {row[:3]: row[3:] for row in rows}


def reported_counts(client):
    days = [info.day for info in client.reports() if info.name == "traffic" and info.rows]
    return {
        (day, row["topic"], int(row["hour"].timestamp())): (row["messages"], row["bytes"])
        for day in days
        for row in client.report("traffic", day).to_pylist()
    }


class Up(Server):
    """`bus up`, with Airflow on a port of its own."""

    def __init__(self, root, *flags, config="", **options):
        self.airflow_port = free_port()
        config = f"airflow_port = {self.airflow_port}\n{config}"
        super().__init__(root, *flags, config=config, **options)
        self.command[self.command.index("serve")] = "up"
        self.home = root / "airflow"
        self.airflow_url = f"http://127.0.0.1:{self.airflow_port}"
        self._token = None

    @property
    def pipeline(self):
        with contextlib.suppress(FileNotFoundError):
            return json.loads((self.home / "pipeline.json").read_text())
        return {"state": None}

    def wait_for(self, state):
        wait_until(lambda: self.pipeline["state"] in (state, "failed"), SLOW)
        assert self.pipeline["state"] == state, self.log.read_text()

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def running(self, word):
        """The processes under `bus up` that have the word in their command line."""
        found = []
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                if is_running(process) and word in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def request(self, path, body=None, token=None, method=None):
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.airflow_url + path, data, headers, method=method)
        with urllib.request.urlopen(request, timeout=60) as answer:
            return json.load(answer)

    def airflow(self, path, body=None, method=None):
        if not self._token:
            passwords = self.home / "simple_auth_manager_passwords.json.generated"
            login = {"username": "admin", "password": json.loads(passwords.read_text())["admin"]}
            self._token = self.request("/auth/token", login)["access_token"]
        return self.request(f"/api/v2{path}", body, self._token, method)

    def runs(self, dag):
        return self.airflow(f"/dags/{dag}/dagRuns?order_by=id")["dag_runs"]

    def trigger(self, dag, **conf):
        return self.airflow(f"/dags/{dag}/dagRuns", {"logical_date": None, "conf": conf})

    def task(self, run, task, more=""):
        run_id = quote(run["dag_run_id"], safe="")
        return self.airflow(f"/dags/{run['dag_id']}/dagRuns/{run_id}/taskInstances/{task}{more}")

    def result(self, run, task):
        return self.task(run, task, "/xcomEntries/return_value")["value"]
