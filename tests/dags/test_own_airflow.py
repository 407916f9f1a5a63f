"""An Airflow at -03:30 that knows the bus only by a connection and the DAG bundle."""

import importlib
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

from bus_core.days import day_at, parse_zone
from bus_core.times import SECOND
from tests.dags.pipeline import duckdb_counts, fill_past_days, need_pipeline, reported_counts
from tests.harness import Server

pytestmark = pytest.mark.xdist_group("own_airflow")
OFFSET = "-03:30"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    need_pipeline()
    server = Server(tmp_path_factory.mktemp("own") / "bus", f"--utc-offset={OFFSET}")
    server.days = fill_past_days(server.root, OFFSET, 3)
    yield server.start()
    server.kill()


@pytest.fixture(scope="module")
def environment(served):
    bundle = {"name": "bus", "classpath": "bus_core.dags.bundle.BusDagBundle", "kwargs": {}}
    return {
        "AIRFLOW_HOME": str(served.root.with_name("airflow")),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle]),
        "AIRFLOW_CONN_BUS_DEFAULT": served.url,
        "BUS_UTC_OFFSET": OFFSET,
        "BUS_SPARK_MASTER": "local[1]",
    }


def outside_environment():
    """Without the settings of any Airflow that the developer has."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}


def _set_environment(variables):
    os.environ.clear()
    os.environ.update(variables)


def _call(name, *arguments, **options):
    inside = importlib.import_module("tests.dags.inside_airflow")
    return getattr(inside, name)(*arguments, **options)


@pytest.fixture(scope="module")
def inside(environment):
    """Importing Airflow takes over a process's logging, so it gets a process of its own."""
    spawn, variables = multiprocessing.get_context("spawn"), outside_environment() | environment
    with ProcessPoolExecutor(1, spawn, _set_environment, (variables,)) as pool:
        yield lambda *arguments, **options: pool.submit(_call, *arguments, **options).result()


def test_both_dags_take_parameters_and_the_report_equals_duckdbs_counts(served, environment):
    def airflow(*arguments):
        command = [sys.executable, "-m", "airflow", *arguments]
        variables = outside_environment() | environment
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    first, second, third = served.days
    airflow("db", "migrate")
    with served.client() as bus:
        airflow("dags", "test", "bus_rotate", "--conf", json.dumps({"day": str(second)}))
        assert {file.day for file in bus.files(state="sealed")} == {first, second}
        bus.rotate(third)

        wanted = {"report": "traffic", "from": str(second), "until": str(third)}
        airflow("dags", "test", "bus_rollup", "--conf", json.dumps(wanted))

        counts = duckdb_counts(served.root, OFFSET)
        assert reported_counts(bus) == {key: n for key, n in counts.items() if key[0] >= second}
        assert {key[0] for key in counts} == set(served.days)


def test_the_bundle_holds_two_dags_that_retry_and_parsing_uses_no_network(inside):
    retries, errors, sockets = inside("parse_bundle")
    assert (errors, sockets) == ({}, [])
    assert retries.keys() == {"bus_rotate", "bus_rollup"}
    assert all(retries.values())


@pytest.mark.parametrize(
    "zone", ["+00:00", "+05:30", "-03:30", "+14:00", "Europe/Berlin", "America/Santiago"]
)
def test_the_dag_runs_exactly_when_each_day_of_a_year_ends(inside, zone):
    ticks = [tick * SECOND for tick in inside("ticks", zone, 366)]
    assert len(ticks) == 366
    assert ticks[1:] == [day_at(tick, parse_zone(zone)).end_ns for tick in ticks[:-1]]


@pytest.mark.parametrize(
    ("connection", "url"),
    [
        ("http://bus:42000", "http://bus:42000"),
        ("https://:token@bus.example.com/events", "https://bus.example.com/events"),
        ("http://[::1]:42000", "http://[::1]:42000"),
        ("generic://https://bus:8443", "https://bus:8443"),
        ({"host": "bus", "port": 8443, "schema": "https"}, "https://bus:8443"),
        ({"host": "bus:42000"}, "http://bus:42000"),
        ({"host": "https://bus/events/", "port": 8443}, "https://bus:8443/events"),
        ({"host": "http://bus:42000", "port": 42000}, "http://bus:42000"),
        ({"host": "unix:/run/bus.sock"}, "unix:/run/bus.sock"),
    ],
)
def test_a_connection_may_be_written_in_any_of_airflows_ways(inside, connection, url):
    assert inside("url_of", connection) == url


def test_a_connection_without_a_host_is_named(inside):
    with pytest.raises(ValueError, match="'bus' has no host"):
        inside("url_of", {})


def test_a_retried_publish_stores_nothing_more_but_a_cleared_or_mapped_one_does(inside):
    tasks = [{}, {}, {"max_tries": 3}, {"map_index": 0}, {"run_id": "next"}]
    answers = [inside("publish", "retried", **task) for task in tasks]
    assert [answer["topic_seq"] for answer in answers] == [1, 1, 2, 3, 4]


def test_the_sensor_also_pokes_and_applies_its_filters(inside, served):
    with served.client() as bus:
        for region in ("us", "eu"):
            bus.publish("sensed.a", region, tags={"region": region})
    found = inside("sense", patterns="sensed.*", tags={"region": "eu"}, start="earliest")
    assert (found["topic"], found["text"]) == ("sensed.a", "eu")
    with pytest.raises(Exception, match="timed out"):
        inside("sense", patterns="sensed.*", start="now", timeout=0.3)


def test_a_run_that_starts_just_before_the_buss_midnight_waits_for_it(inside, start_server):
    east = (-int(time.time()) // 60 - 3 + 720) % 1440 - 720
    offset = f"{'-' if east < 0 else '+'}{abs(east) // 60:02}:{abs(east) % 60:02}"
    server = start_server(f"--utc-offset={offset}")
    (pause,) = inside("scheduled_rotation", server.url, offset)
    assert 60 < pause < 250


def test_the_trigger_repeats_a_span_until_airflow_has_stored_its_event(inside, server):
    with server.client() as bus:
        for text, kind in (("a", "wanted"), ("b", "other"), ("c", "wanted")):
            bus.publish("watched.x", text, tags={"kind": kind})
        options = {"start": "earliest", "tags": {"kind": "wanted"}}

        texts, saved = inside("watch", server.url, None, stored=False, **options)
        assert texts == ["a", "c"]
        texts, saved = inside("watch", server.url, saved, **options)
        assert texts == ["a", "c"]
        bus.publish("watched.y", "d", tags={"kind": "wanted"})
        assert inside("watch", server.url, saved, **options)[0] == ["d"]


def test_the_trigger_goes_on_by_time_when_the_bus_is_replaced(inside, start_server):
    old, new = start_server(), start_server()
    with old.client() as old_bus, new.client() as new_bus:
        new_bus.publish("watched.x", "before")
        old_bus.publish("watched.x", "old")
        _, saved = inside("watch", old.url, None, start="earliest")
        new_bus.publish("watched.x", "after")
    assert inside("watch", new.url, saved)[0] == ["after"]
