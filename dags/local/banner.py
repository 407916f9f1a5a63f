"""What `bus up` tells its user."""

import shlex
import sys
from pathlib import Path

from bus_core.settings import Settings

from .home import USER, Home


def _short(path: Path) -> str:
    """Services run in `/`, from where a relative path would read as a mistake."""
    here = Path.cwd()
    return str(path.relative_to(here) if here.name and path.is_relative_to(here) else path)


def _curl(settings: Settings) -> str:
    if settings.url.startswith("unix:"):
        socket = shlex.quote(settings.url.removeprefix("unix:"))
        return f"curl --unix-socket {socket} http://localhost"
    return f"curl {settings.url}"


def bus_is_up(settings: Settings) -> str:
    return f"""
The bus is up. Ctrl-C stops everything.

  API and admin UI  {settings.url}
  Data              {_short(settings.root)}

  Publish           {_curl(settings)}/v1/topics/greetings -d hello
  Read              {_curl(settings)}/v1/messages
"""


def airflow_is_starting(url: str) -> str:
    return f"Airflow is starting at {url}, which takes about a minute."


def airflow_is_up(home: Home, url: str) -> str:
    # Output that is not a terminal usually ends up in a log.
    password = home.password if sys.stdout.isatty() else f"in {_short(home.passwords)}"
    command = f"{shlex.quote(sys.executable)} -m airflow dags trigger bus_rotate"
    return f"""
Airflow is up. It closes each day at midnight, and Spark then makes the reports.

  Airflow's UI      {url}
  Log in            user {USER}, password {password}
  Your own DAGs     {_short(home.dags)}
  Logs              {_short(home.logs)}

To close the day so far and report on it, trigger bus_rotate in Airflow's UI, or run:

  AIRFLOW_HOME={shlex.quote(str(home.path))} {command}
"""
