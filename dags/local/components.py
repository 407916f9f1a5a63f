"""Airflow's processes: starting them, keeping their output, and telling when they are ready."""

import json
import logging
import subprocess
import sys
import threading
import urllib.request
from http.client import HTTPException
from logging.handlers import RotatingFileHandler
from typing import Any

from .home import USER, Home

# Unless told otherwise, the scheduler and the triggerer serve logs on every interface.
NO_LOG_SERVER = "--skip-serve-logs"
_LOG_BYTES = 5 << 20


class Component:
    """One `airflow` command. Its output goes to a log of bounded size."""

    def __init__(self, home: Home, name: str, *arguments: str) -> None:
        self.name = name
        self.log = home.logs / f"{name}.log"
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-P", "-m", "airflow", name, *arguments],
            env=home.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        threading.Thread(target=self._keep_output, daemon=True).start()

    def _keep_output(self) -> None:
        log = RotatingFileHandler(self.log, "a", _LOG_BYTES, 1, "utf-8", delay=True)
        for line in self.process.stdout or ():
            log.emit(logging.makeLogRecord({"msg": line.rstrip()}))
        log.close()


def _ask(url: str, body: object = None, token: str | None = None) -> Any:
    headers = {"Content-Type": "application/json"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=3) as answer:
        return json.load(answer)


def is_healthy(url: str, *parts: str) -> bool:
    try:
        health = _ask(f"{url}/api/v2/monitor/health")
    except (OSError, HTTPException):
        return False
    return all(health[part]["status"] == "healthy" for part in parts)


def has_dags(home: Home, url: str) -> bool:
    """Whether the pipeline can be triggered."""
    try:
        login = _ask(f"{url}/auth/token", {"username": USER, "password": home.password})
        return bool(_ask(f"{url}/api/v2/dags/bus_rotate", token=login["access_token"]))
    except (OSError, HTTPException):
        return False
