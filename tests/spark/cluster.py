"""A standalone Spark cluster on loopback, and what it takes to keep it away from the bus's disk."""

import contextlib
import json
import os
import sysconfig
import threading
import venv
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path

import psutil
import pyspark
from bus_core.spark_jobs.java import java_environment
from packaging.requirements import Requirement

from tests.harness import free_port, wait_until
from tests.spark.history import QUICK_JAVA


def _closure(requirement, site, found):
    [distribution] = metadata.distributions(name=requirement.name, path=site)
    found[requirement.name] = distribution
    for needed in map(Requirement, distribution.requires or ()):
        extras = requirement.extras or [""]
        if needed.name not in found and (
            not needed.marker or any(needed.marker.evaluate({"extra": name}) for name in extras)
        ):
            _closure(needed, site, found)
    return found


def environment_with(requirement, folder):
    """A new environment that links to what the requirement needs, and nothing else. Its Python."""
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    for distribution in _closure(
        Requirement(requirement), [sysconfig.get_path("purelib")], {}
    ).values():
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(distribution.locate_file(name))
    return folder / "bin" / "python"


@contextlib.contextmanager
def standalone_cluster(folder):
    """A master and two workers. Yields the master's URL and the variables that a driver needs."""
    home, port = Path(pyspark.__file__).parent, free_port()
    url = f"spark://127.0.0.1:{port}"
    shared = {"SPARK_LOCAL_IP": "127.0.0.1", "JAVA_TOOL_OPTIONS": QUICK_JAVA}
    shared |= java_environment(folder)
    env = os.environ | shared | {"SPARK_HOME": str(home)}
    env["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
    processes = []

    def start(name, kind, *arguments):
        command = [home / "bin" / "spark-class", f"org.apache.spark.deploy.{kind}"]
        command += ["--host", "127.0.0.1", "--webui-port", "0", *arguments]
        with (folder / f"{name}.log").open("w") as log:
            processes.append(psutil.Popen(command, stdout=log, stderr=log, env=env, cwd=folder))

    try:
        start("master", "master.Master", "--port", str(port))
        for name in ("worker1", "worker2"):
            start(name, "worker.Worker", "-c", "1", "-m", "1g", "-d", folder / name, url)
        wait_until(lambda: (folder / "master.log").read_text().count("Registering worker") > 1, 240)
        yield url, shared
    finally:
        for process in reversed(processes):
            with contextlib.suppress(psutil.NoSuchProcess):
                for each in (*process.children(recursive=True), process):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
            process.wait()


@contextlib.contextmanager
def from_afar(server):
    """A proxy that hides where the server's files are. Yields its URL and the paths asked for."""
    paths = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            with contextlib.closing(HTTPConnection("127.0.0.1", server.port)) as connection:
                connection.request(self.command, self.path, sent or None, headers)
                response = connection.getresponse()
                body = response.read()
            if self.path == "/v1/status":
                elsewhere = str(server.root / "on-another-machine")
                body = json.dumps(json.loads(body) | {"store_root": elsewhere}).encode()
            paths.append(self.path)
            self.send_response_only(response.status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_POST = do_GET  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", paths
        finally:
            proxy.shutdown()
