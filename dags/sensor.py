"""A sensor that waits for one message."""

from collections.abc import AsyncIterator, Iterable
from datetime import datetime, timedelta
from typing import Any

import msgspec
from airflow.sdk import BaseSensorOperator, Context, PokeReturnValue
from airflow.triggers.base import BaseTrigger, TriggerEvent

from bus_core import wire
from bus_core.client.calls import listed

from .hook import DEFAULT_CONNECTION, BusHook, arrival


class MessageWaitTrigger(BaseTrigger):
    """Fires once, when there is a message after the cursor `start`."""

    def __init__(self, conn_id: str, filter: dict[str, Any], start: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.conn_id = conn_id
        self.filter = filter
        self.start = start

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"conn_id": self.conn_id, "filter": self.filter, "start": self.start}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async with await BusHook(self.conn_id).aget_conn() as bus:
            cursor = await arrival(bus, self.filter, self.start)
        yield TriggerEvent(cursor)  # type: ignore[no-untyped-call]


class BusMessageSensor(BaseSensorOperator):
    """Waits for a matching message, and returns it as the HTTP API's JSON gives it.

    `start` is any form of the API's `from`. It defaults to the start of the DAG run, so the answer
    to a request that an earlier task published cannot be missed.
    """

    template_fields = ("patterns", "tags", "key", "start", "conn_id")

    def __init__(
        self,
        *,
        patterns: str | Iterable[str],
        tags: dict[str, str] | None = None,
        key: str | None = None,
        start: str | datetime | None = None,
        deferrable: bool = True,
        conn_id: str = DEFAULT_CONNECTION,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if start == "now" and self.reschedule and not deferrable:
            raise ValueError("A rescheduled sensor forgets when `now` was; leave `start` unset.")
        self.patterns = patterns
        self.tags = tags
        self.key = key
        self.start = start
        self.deferrable = deferrable
        self.conn_id = conn_id

    @property
    def _filter(self) -> dict[str, Any]:
        return {"patterns": listed(self.patterns), "tags": self.tags, "key": self.key}

    def poke(self, context: Context) -> PokeReturnValue:
        start = self.start or context["dag_run"].start_date or "now"
        with BusHook(self.conn_id).get_conn() as bus:
            page = bus.page(**self._filter, start=start, limit=1, form=wire.JSON)
        self.start = page.cursor
        messages = msgspec.json.decode(page.body)["messages"]
        return PokeReturnValue(bool(messages), messages[0] if messages else None)

    def execute(self, context: Context) -> Any:
        if not self.deferrable:
            return super().execute(context)
        if not (found := self.poke(context)):
            self.defer(
                trigger=MessageWaitTrigger(self.conn_id, self._filter, str(self.start)),
                method_name="resume",
                timeout=timedelta(seconds=self.timeout),
            )
        return found.xcom_value

    def resume(self, context: Context, event: str) -> Any:
        """The event is only a cursor, since Airflow keeps events in its database."""
        self.start = event
        return self.execute(context)
