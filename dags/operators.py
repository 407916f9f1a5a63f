"""Operators that publish, rotate and roll up."""

import os
import subprocess
import sys
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from bus_core import BusError, Client, codec

from .hook import DEFAULT_CONNECTION, BusHook

_LINES_IN_ERROR = 5


@contextmanager
def _connected(conn_id: str) -> Iterator[Client]:
    """A refusal that no retry can change fails the task at once."""
    with BusHook(conn_id).get_conn() as bus:
        try:
            yield bus
        except BusError as error:
            if error.status < 500 and not error.retryable:
                raise AirflowFailException(error.detail) from error
            raise


class BusPublishOperator(BaseOperator):
    """Publishes one message, and returns its `seq`, `topic_seq`, `receive_time` and `duplicate`.

    Without an `id`, a retry within the bus's deduplication window stores nothing more, while a
    cleared task publishes again.
    """

    template_fields = ("topic", "payload", "key", "id", "tags", "event_time", "conn_id")

    def __init__(
        self,
        *,
        topic: str,
        payload: object = b"",
        key: str | None = None,
        id: str | None = None,
        tags: dict[str, str] | None = None,
        event_time: int | str | datetime | None = None,
        content_type: str | None = None,
        conn_id: str = DEFAULT_CONNECTION,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.topic = topic
        self.payload = payload
        self.key = key
        self.id = id
        self.tags = tags
        self.event_time = event_time
        self.content_type = content_type
        self.conn_id = conn_id

    def execute(self, context: Context) -> Any:
        task = context["ti"]
        # Clearing a task raises its max_tries, and a retry does not.
        attempt = (task.dag_id, task.run_id, task.task_id, task.map_index, task.max_tries)
        with _connected(self.conn_id) as bus:
            published = bus.publish(
                self.topic,
                self.payload,
                key=self.key,
                id=self.id or str(uuid.uuid5(uuid.NAMESPACE_URL, repr(attempt))),
                tags=self.tags,
                event_time=self.event_time,
                content_type=self.content_type,
            )
        return codec.to_builtins(published)


class BusRotateOperator(BaseOperator):
    """Seals files, and returns how many there were, with their messages and days.

    `day` is a date that is over, `finished` for every such day, or None for all there is so far.
    """

    template_fields = ("day", "conn_id")

    def __init__(
        self, *, day: str | None = None, conn_id: str = DEFAULT_CONNECTION, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.day = day
        self.conn_id = conn_id

    def execute(self, context: Context) -> dict[str, Any]:
        with _connected(self.conn_id) as bus:
            files = bus.rotate(self.day)
        for file in files:
            self.log.info("Sealed %s, with %d messages", file.path, file.count)
        return {
            "files": len(files),
            "messages": sum(file.count for file in files),
            "days": sorted({file.day.isoformat() for file in files}),
        }


class BusRollupOperator(BaseOperator):
    """Runs `bus rollup` over the sealed files. With no arguments, it makes what is pending."""

    template_fields = ("report", "first_day", "last_day", "conn_id")

    def __init__(
        self,
        *,
        report: str | None = None,
        first_day: str | None = None,
        last_day: str | None = None,
        force: bool = False,
        conn_id: str = DEFAULT_CONNECTION,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.report = report
        self.first_day = first_day
        self.last_day = last_day
        self.force = force
        self.conn_id = conn_id

    def execute(self, context: Context) -> None:
        options = {"report": self.report, "from": self.first_day, "until": self.last_day}
        arguments = ["rollup", "--no-rotate", *(["--force"] if self.force else [])]
        arguments += [f"--{name}={value}" for name, value in options.items() if value]
        self.log.info("Running bus %s", " ".join(arguments))
        last_lines: deque[str] = deque(maxlen=_LINES_IN_ERROR)
        # It stays in the task's process group, which Airflow signals to stop a task.
        with subprocess.Popen(
            [sys.executable, "-u", "-P", "-m", "bus_core", *arguments],
            env=os.environ | BusHook(self.conn_id).environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as rollup:
            try:
                for line in rollup.stdout or ():
                    self.log.info("%s", line.rstrip())
                    last_lines.append(line)
            except BaseException:
                rollup.terminate()
                raise
        if rollup.returncode:
            raise RuntimeError(f"`bus rollup` failed:\n{''.join(last_lines)}")
