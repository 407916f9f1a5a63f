"""One `bus up` at +05:30, after three days of downtime. The tests run in order, and end it."""

import json
import shutil
import time
import urllib.error
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

from tests.dags.pipeline import (
    SLOW,
    Up,
    duckdb_counts,
    fill_past_days,
    need_pipeline,
    reported_counts,
)
from tests.harness import is_running, wait_until

pytestmark = pytest.mark.xdist_group("bus_up")
OFFSET = "+05:30"
EXAMPLES = Path(__file__).parents[2] / "examples/dags"


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    need_pipeline()
    folder = tmp_path_factory.mktemp("up") / "my data"
    days = fill_past_days(folder / "bus", OFFSET, 3)
    shutil.copytree(EXAMPLES, folder / "bus/airflow/dags")
    (rollups := folder / "rollups").mkdir()
    (rollups / "today.sql").write_text("-- topics: today\nSELECT count(*) AS n FROM messages")
    made = Up(
        folder / "bus",
        f"--utc-offset={OFFSET}",
        config=f"rollup_folder = {json.dumps(str(rollups))}\nspark_master = 'local[1]'",
        env={"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{folder}/other.db"},
    )
    made.days = days
    try:
        made.start().wait_for("running")
        yield made
    finally:
        made.kill()


@pytest.fixture
def client(up):
    with up.client() as connected:
        yield connected


def poll(condition):
    return wait_until(lambda: condition() or time.sleep(0.5), SLOW)


def finished(up, dag, index, state="success"):
    """The DAG's run at that index, once it has ended."""
    (run,) = poll(lambda: [run for run in up.runs(dag)[index : index + 1] if run["end_date"]])
    assert run["state"] == state, [log.read_text() for log in up.home.glob(f"logs/*={dag}/*/*/*")]
    return run


def total_of_orders(client):
    return sum(message.data["amount"] for message in client.read("totals.orders", follow=False))


def test_one_run_seals_and_reports_three_days_of_downtime_as_duckdb_counts_them(up, client):
    run = finished(up, "bus_rotate", 0)
    finished(up, "bus_rollup", 0)

    assert (run["run_type"], run["run_after"][11:16]) == ("scheduled", "18:30")
    assert up.result(run, "rotate")["days"] == [str(day) for day in up.days]
    assert {file.state for file in client.files()} == {"sealed"}
    counts = reported_counts(client)
    assert counts == duckdb_counts(up.root, OFFSET)
    assert sum(messages for messages, _ in counts.values()) == 3 * (3 + 6 + 9) + 3


def test_a_manual_run_closes_the_day_so_far_and_leads_to_its_reports(up, client):
    client.publish_batch([{"topic": "today", "payload": b"abc"}] * 7)
    rollups = len(up.runs("bus_rollup"))

    up.trigger("bus_rotate")

    finished(up, "bus_rollup", rollups)
    (file,) = client.files("today")
    assert reported_counts(client) == duckdb_counts(up.root, OFFSET)
    assert client.report("today", file.day).to_pylist() == [{"n": 7}]


def test_a_backfill_makes_the_reports_of_its_days_again_and_no_others(up, client):
    def made():
        return {(info.name, info.day): info.made_time for info in client.reports()}

    before, counts, rollups = made(), reported_counts(client), len(up.runs("bus_rollup"))
    midnight = f"{up.days[0]}T00:00:00{OFFSET}"

    up.airflow("/backfills", {"dag_id": "bus_rotate", "from_date": midnight, "to_date": midnight})

    finished(up, "bus_rollup", rollups)
    assert {day for (_, day), _ in made().items() - before.items()} == {up.days[0]}
    assert reported_counts(client) == counts


def test_a_day_that_is_not_over_fails_the_run_with_no_retry(up):
    runs = len(up.runs("bus_rotate"))
    up.trigger("bus_rotate", day="2200-01-01")
    run = finished(up, "bus_rotate", runs, "failed")
    assert up.task(run, "rotate")["try_number"] == 1


def test_airflow_needs_a_login_and_its_password_is_not_in_the_log(up):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        up.request("/api/v2/dags")
    with pytest.raises(urllib.error.HTTPError, match=r"40[13]"):
        up.request("/auth/token")
    passwords = json.loads((up.home / "simple_auth_manager_passwords.json.generated").read_text())
    assert passwords["admin"] not in up.log.read_text()


def test_the_database_of_the_users_other_airflow_is_left_alone(up):
    assert (up.home / "airflow.db").exists()
    assert not up.root.with_name("other.db").exists()


def test_a_burst_reaches_a_dag_whole_and_once_in_few_runs(up, client):
    # The asset begins at `now`, which is when Airflow first watches it.
    poll(lambda: client.publish("orders.probe", {"amount": 0}) and up.runs("total_new_orders"))
    runs = len(up.runs("total_new_orders"))

    for amount in range(1, 301):
        client.publish(f"orders.{amount % 7}", {"amount": amount})
        client.publish("refunds", {"amount": -1})

    poll(lambda: total_of_orders(client) >= sum(range(301)))
    assert total_of_orders(client) == sum(range(301))
    assert len(up.runs("total_new_orders")) - runs < 30


def test_what_arrives_while_a_dag_is_paused_reaches_it_afterwards(up, client):
    def events():
        return up.airflow("/assets/events")["total_entries"]

    def pause(paused):
        up.airflow("/dags/total_new_orders?update_mask=is_paused", {"is_paused": paused}, "PATCH")

    total, before, deadline = total_of_orders(client), events(), time.monotonic() + 10
    pause(True)
    client.publish("orders.paused", {"amount": 1000})
    # Airflow goes on watching until it next parses the DAG, which may be at once.
    poll(lambda: events() > before or time.monotonic() > deadline)
    pause(False)
    client.publish("orders.resumed", {"amount": 100_000})

    poll(lambda: total_of_orders(client) >= total + 100_000)
    assert total_of_orders(client) == total + 101_000


def test_the_sensor_defers_until_its_message_comes_and_returns_it(up, client):
    run = up.trigger("request_export")
    poll(lambda: up.task(run, "answer")["state"] == "deferred")
    (request,) = client.read("exports.requested", follow=False)
    assert (request.key, request.data) == (run["dag_run_id"], {"table": "customers"})

    client.publish("exports.done", {"rows": 1}, key="another run")
    client.publish("exports.done", {"rows": 2}, key=request.key)

    finished(up, "request_export", 0)
    assert up.result(run, "request")["seq"] == request.seq
    assert up.result(run, "answer")["data"] == {"rows": 2}
    assert {file.state for file in client.files("exports.*")} == {"sealed"}


def test_when_airflow_dies_the_bus_goes_on_and_what_came_meanwhile_starts_a_run(up, client):
    up.running("scheduler")[0].kill()

    up.wait_for("failed")
    assert "scheduler" in up.pipeline["detail"]
    wait_until(lambda: "the bus goes on" in up.log.read_text() and not up.running("triggerer"))
    client.publish("orders.late", {"amount": 10**9})

    poll(lambda: total_of_orders(client) >= 10**9)


def test_all_listens_on_loopback_and_nothing_outlives_a_kill_even_in_a_rollup(up):
    up.trigger("bus_rollup", force=True)
    poll(lambda: up.running("pyspark.daemon"))
    family = up.family()
    pids = {process.pid for process in family}
    listening = [
        ip_address(socket.laddr.ip.removeprefix("::ffff:"))
        for socket in psutil.net_connections("tcp")
        if socket.status == psutil.CONN_LISTEN and socket.pid in pids
    ]
    assert len(listening) > 2
    assert all(address.is_loopback for address in listening)

    up.process.kill()

    wait_until(lambda: not any(map(is_running, family)), 60)
    assert not (up.home / "pipeline.json").exists()
