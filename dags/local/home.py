"""Airflow's folder under the store root: its settings, password, state and logs."""

import configparser
import io
import json
import os
import secrets
import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from pathlib import Path

from bus_core import codec, disk
from bus_core.reports.pipeline_state import FOLDER, LOCK_FILE, STATE_FILE, PipelineState, Stage

USER = "admin"
LOG_DAYS = 14
_BUNDLES = [
    {"name": "bus", "classpath": "bus_core.dags.bundle.BusDagBundle", "kwargs": {}},
    {
        "name": "dags-folder",
        "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle",
        "kwargs": {},
    },
]


def _starting_values() -> dict[str, dict[str, str]]:
    """Written once, and the user's to change."""
    return {
        "core": {
            "fernet_key": urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "load_examples": "False",
            "dags_are_paused_at_creation": "False",
            "parallelism": "4",
            "dagbag_import_timeout": "120",
        },
        "database": {"sql_alchemy_conn": "sqlite:///$AIRFLOW_HOME/airflow.db?timeout=60"},
        "api": {"secret_key": secrets.token_hex(32), "instance_name": "bus-core"},
        "api_auth": {"jwt_secret": secrets.token_hex(64)},
        "logging": {"colored_console_log": "False"},
        "dag_processor": {
            "dag_bundle_config_list": json.dumps(_BUNDLES),
            "refresh_interval": "10",
            "parsing_processes": "1",
            "dag_file_processor_timeout": "180",
            "print_stats_interval": "0",
        },
        # A task that was running when `bus up` stopped is soon tried again.
        "scheduler": {"orphaned_tasks_check_interval": "30"},
        "workers": {"execution_api_timeout": "60"},
    }


class Home:
    def __init__(self, store_root: Path) -> None:
        self.path = store_root / FOLDER
        self.logs = self.path / "logs"
        self.dags = self.path / "dags"
        self.passwords = self.path / "simple_auth_manager_passwords.json.generated"
        self.lock = store_root / LOCK_FILE
        self._state = store_root / STATE_FILE

    def configure(self, port: int) -> None:
        """Keeps what the user has changed in airflow.cfg, except where Airflow listens."""
        disk.make_folder(self.logs)
        disk.make_folder(self.dags)
        file, text = self.path / "airflow.cfg", io.StringIO()
        config = configparser.ConfigParser(interpolation=None)
        config.read_dict(_starting_values())
        config.read(file, encoding="utf-8")
        config["api"].update(host="127.0.0.1", port=str(port), base_url=url_at(port))
        config.write(text)
        disk.write(file, text.getvalue().encode())
        if not self.passwords.exists():
            disk.write(self.passwords, json.dumps({USER: secrets.token_urlsafe(16)}).encode())
        for secret in (file, self.passwords):
            secret.chmod(0o600)

    @property
    def password(self) -> str:
        password: str = json.loads(self.passwords.read_bytes())[USER]
        return password

    def environment(self) -> dict[str, str]:
        """Without the settings of the user's other Airflow, whose database must not be migrated."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))
        }
        # Tasks reach Airflow's API over loopback, which must not go through a proxy.
        direct = f"{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')},127.0.0.1"
        return inherited | {"AIRFLOW_HOME": str(self.path), "no_proxy": direct.lstrip(",")}

    def set_state(self, state: Stage, url: str, detail: str) -> None:
        """For the admin UI. A full disk must not stop the pipeline's supervision."""
        with suppress(OSError):
            disk.write(self._state, codec.to_json(PipelineState(state, url, detail)))

    def clear_state(self) -> None:
        self._state.unlink(missing_ok=True)

    def trim_logs(self) -> None:
        """Airflow never deletes the logs of its tasks and of its parsing."""
        oldest = time.time() - LOG_DAYS * 86400
        old = []
        for path in self.logs.rglob("*"):
            with suppress(OSError):
                if path.lstat().st_mtime < oldest:
                    old.append(path)
        for path in sorted(old, reverse=True):
            with suppress(OSError):  # A folder may still hold newer logs.
                path.rmdir() if path.is_dir() else path.unlink()


def url_at(port: int) -> str:
    return f"http://127.0.0.1:{port}"
