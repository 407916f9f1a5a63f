"""The wheel and a git URL, each installed into an empty environment outside the checkout."""

import shutil
import subprocess
import sys
import time
import urllib.request
import zipfile
from pathlib import Path

import pytest

from tests.dags.pipeline import SLOW, Up, duckdb_counts, reported_counts
from tests.harness import BUS, Server, wait_until

pytestmark = pytest.mark.xdist_group("install")
ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]
FOLDERS = ("bus_core", "web", "dags", "spark_jobs", "sql")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the checkout as it is now."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "-A"], [*author, "commit", "-qm", "test"]):
        run("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    run(*UV, "build", "--wheel", "--out-dir", folder := tmp_path_factory.mktemp("dist"), source)
    return next(folder.glob("*.whl"))


def install(requirement, folder):
    run(*UV, "venv", "--python", sys.executable, folder)
    pinned = ["--constraint", ROOT / "constraints.txt"]
    run(*UV, "pip", "install", "--python", folder / "bin/python", *pinned, requirement)
    return folder / "bin/bus"


def run_with(server, command):
    server.command[: len(BUS)] = [command]
    return server.start()


def test_the_wheel_holds_every_source_file_under_one_import_name(source, wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = run("git", "ls-files", *FOLDERS, cwd=source).splitlines()
    assert names == {f"bus_core/{name.removeprefix('bus_core/')}" for name in tracked}


def test_the_base_install_serves_the_api_and_the_ui_and_says_what_up_needs(
    wheel, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    command, server = install(wheel, tmp_path / "venv"), Server(tmp_path / "bus")
    try:
        with run_with(server, command).client() as client:
            client.publish("t", {"n": 7})
            assert client.sql("SELECT data ->> 'n' AS n FROM messages").to_pylist() == [{"n": "7"}]
        assert b"<html" in urllib.request.urlopen(server.url).read()
        assert "7" in run(command, "tail", "--no-follow", "--url", server.url)
    finally:
        server.kill()
    refused = subprocess.run([command, "up"], capture_output=True, text=True)
    assert (refused.returncode, "[pipeline]" in refused.stderr) == (1, True)


def test_a_git_url_with_the_pipeline_extra_runs_the_main_job_with_no_java(
    source, tmp_path, monkeypatch
):
    command = install(f"bus-core[pipeline] @ git+file://{source}", tmp_path / "venv")
    (tools := tmp_path / "path").mkdir()
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith("java"):
            (tools / program.name).symlink_to(program)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JAVA_HOME", raising=False)
    up = Up(tmp_path / "bus", config="spark_master = 'local[1]'", env={"PATH": str(tools)})
    try:
        with run_with(up, command).client() as client:
            client.publish("orders.created", {"id": 7})
            up.wait_for("running")
            up.trigger("bus_rotate")
            wait_until(lambda: time.sleep(1) or reported_counts(client), SLOW)
            assert reported_counts(client) == duckdb_counts(up.root, "+00:00")
    finally:
        up.kill()
