"""`bus up` itself, without waiting for all of Airflow."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from bus_core.dags.local.banner import bus_is_up
from bus_core.dags.local.home import LOG_DAYS, Home

from bus_core.access import keyring
from bus_core.errors import UnauthorizedError
from bus_core.reports.pipeline_state import pipeline_state
from bus_core.settings import load_settings
from tests.dags.pipeline import SLOW, Up, need_pipeline
from tests.harness import BUS, is_running, wait_until


@pytest.fixture
def up(tmp_path):
    need_pipeline()
    made = Up(tmp_path / "bus")
    yield made
    made.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_bus_serves_before_airflow_does_and_a_signal_stops_both(up, number):
    up.start()
    with up.client() as bus:
        assert bus.publish("early", "bird").topic_seq == 1
    wait_until(lambda: up.running("migrate"), SLOW)
    assert (up.pipeline["state"], up.pipeline["url"]) == ("starting", up.airflow_url)
    assert pipeline_state(up.root).state == "starting"
    family = up.family()

    up.process.send_signal(number)

    assert up.process.wait(60) == 0
    wait_until(lambda: not any(map(is_running, family)), 5)
    assert not (up.home / "pipeline.json").exists()
    assert "Traceback" not in up.log.read_text()


def test_airflow_has_a_token_that_holds_once_the_bus_needs_one(up):
    up.start()
    (migration,) = wait_until(lambda: up.running("migrate"), SLOW)
    own = json.loads(migration.environ()["AIRFLOW_CONN_BUS_DEFAULT"])["password"]
    with up.client() as anyone, up.client(token=own) as pipeline:
        anyone.publish("open", "still")
        keyring.create(up.root, "first", ["read"])
        with pytest.raises(UnauthorizedError):
            anyone.rotate()
        assert len(pipeline.rotate()) == 1


def test_a_python_file_in_the_working_folder_is_not_taken_for_a_library(up, tmp_path, monkeypatch):
    (tmp_path / "secrets.py").write_text("raise SystemExit('not the standard library')")
    monkeypatch.chdir(tmp_path)
    up.command.insert(1, "-P")  # As the `bus` script runs.
    up.start().wait_for("starting")


def test_the_printed_curl_lines_publish_and_read(up):
    up.start()
    wait_until(lambda: "/v1/messages" in up.log.read_text())
    lines = [
        line[line.index("curl ") :] for line in up.log.read_text().split("\n") if "curl " in line
    ]
    answers = [subprocess.check_output(line, shell=True, text=True) for line in lines]
    assert '"text":"hello"' in answers[-1]


def test_a_second_bus_up_on_the_store_root_is_refused_and_leaves_the_first_alone(up):
    up.start().wait_for("starting")
    second = subprocess.run([*BUS, "up", "--store-root", up.root], capture_output=True, text=True)
    assert second.returncode == 1
    assert "Another server" in second.stderr
    assert up.pipeline["state"] in ("starting", "running")


def test_a_taken_address_is_refused_before_airflow_starts(up):
    with socket.create_server(("127.0.0.1", up.port)):
        refused = subprocess.run(up.command, capture_output=True, text=True, timeout=60)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "--address" in refused.stderr
    assert not up.home.exists()


def test_a_taken_airflow_port_is_reported_and_the_bus_goes_on(up):
    with socket.create_server(("127.0.0.1", up.airflow_port)):
        up.start().wait_for("failed")
    assert "`airflow_port`" in up.pipeline["detail"]
    with up.client() as bus:
        assert bus.publish("still", "here").topic_seq == 1


def test_airflow_does_not_outlive_its_killed_supervisor(up):
    up.start()
    (migration,) = wait_until(lambda: up.running("migrate"), SLOW)
    migration.suspend()

    migration.parent().kill()

    wait_until(lambda: "The bus goes on" in up.log.read_text(), 60)
    assert not is_running(migration)
    assert up.pipeline["state"] == "failed"
    assert up.stop() == 0
    assert not (up.home / "pipeline.json").exists()


def test_without_the_pipeline_extra_it_says_what_to_install(tmp_path):
    program = (
        "import sys; sys.modules['airflow'] = None; from bus_core.cli.main import main; main()"
    )
    refused = subprocess.run(
        [sys.executable, "-c", program, "up"], cwd=tmp_path, capture_output=True, text=True
    )
    assert refused.returncode == 1
    assert "needs Airflow" in refused.stderr
    assert "[pipeline]" in refused.stderr


def test_edits_to_airflow_cfg_and_the_password_are_kept_but_it_stays_on_loopback(tmp_path):
    home, file = Home(tmp_path), tmp_path / "airflow/airflow.cfg"
    home.configure(1234)
    password = home.password
    edited = file.read_text().replace("parallelism = 4", "parallelism = 9")
    file.write_text(edited.replace("host = 127.0.0.1", "host = 0.0.0.0"))

    home.configure(5678)

    assert file.read_text() == edited.replace(":1234", ":5678").replace("= 1234\n", "= 5678\n")
    assert home.password == password
    assert {path.stat().st_mode & 0o777 for path in (file, home.passwords)} == {0o600}


def test_the_state_that_a_power_loss_leaves_is_not_a_running_pipeline(tmp_path):
    home = Home(tmp_path)
    home.set_state("running", "http://127.0.0.1:1", "Airflow is running.")
    home.lock.touch()
    assert pipeline_state(tmp_path) is None


def test_old_logs_go_with_their_folders_and_new_ones_stay(tmp_path):
    home = Home(tmp_path)
    for name, age in (("old", LOG_DAYS + 1), ("new", LOG_DAYS - 1)):
        log = home.logs / f"dag_id=a/run_id={name}/task_id=t/attempt=1.log"
        log.parent.mkdir(parents=True)
        log.touch()
        for path in (log, *log.parents[:2]):
            os.utime(path, (time.time() - age * 86400,) * 2)

    home.trim_logs()

    assert [path.name for path in home.logs.glob("*/*")] == ["run_id=new"]
    assert len(list(home.logs.rglob("*.log"))) == 1


def test_paths_are_shown_from_the_working_directory_unless_that_is_the_top(tmp_path, monkeypatch):
    settings = load_settings({"store_root": str(tmp_path / "data")}, environ={})
    for here, shown in ((tmp_path, "data"), ("/", tmp_path / "data")):
        monkeypatch.chdir(here)
        assert f"  {shown}\n" in bus_is_up(settings)
