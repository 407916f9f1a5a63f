"""Starts a DAG when messages arrive.

Each event names a span of the log, from where the last one ended up to the head, so a burst of any
size is one event and the spans leave no hole. The position is saved only when Airflow has stored
the event: a crash may repeat a span, but cannot lose one.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from typing import Any

import msgspec
from airflow.sdk import Asset, AssetWatcher
from airflow.sdk.execution_time.context import AssetStateStoreAccessor
from airflow.triggers.base import BaseEventTrigger, TriggerEvent
from airflow.triggers.shared_stream import AdvanceItem, SharedStreamProducer

from bus_core.client.calls import listed
from bus_core.errors import ForeignCursorError
from bus_core.patterns import Patterns
from bus_core.times import format_time

from .hook import DEFAULT_CONNECTION, BusHook, arrival

logger = logging.getLogger(__name__)
_STATE_KEY = "bus_position"


class _Watch(msgspec.Struct):
    asset: str
    conn_id: str
    filter: dict[str, Any]
    start: str
    interval: float


class _Position(msgspec.Struct):
    """`time` says where to go on if the bus has been restored or replaced."""

    cursor: str
    time: str


class _Spans(SharedStreamProducer):
    def __init__(self, watch: _Watch) -> None:
        self._watch = watch
        self._state = AssetStateStoreAccessor(name=watch.asset)

    async def open_stream(self) -> AsyncIterator[tuple[dict[str, Any], _Position]]:
        watch = self._watch
        async with await BusHook(watch.conn_id).aget_conn() as bus:
            if saved := await self._state.aget(_STATE_KEY):
                position = msgspec.convert(saved, _Position)
            else:
                now = format_time((await bus.status()).time)
                page = await bus.page(**watch.filter, start=watch.start, until="seq:0")
                position = _Position(page.cursor, now)
                await self._save(position)
            while True:
                try:
                    await arrival(bus, watch.filter, start := position.cursor)
                except ForeignCursorError:
                    logger.warning(
                        "The bus was restored or replaced; going on from %s", position.time
                    )
                    await arrival(bus, watch.filter, start := position.time)
                status = await bus.status()
                end = f"seq:{status.last_seq + 1}"
                page = await bus.page(**watch.filter, start=end, until=end)
                position = _Position(page.cursor, format_time(status.time))
                span = {"start": start, "last_seq": status.last_seq}
                yield {"conn_id": watch.conn_id, "filter": watch.filter} | span, position
                await asyncio.sleep(watch.interval)

    async def advance(self, batch: Sequence[AdvanceItem]) -> None:
        if not all(item.outcome.is_clean for item in batch):
            raise RuntimeError("Airflow did not store an event; starting from the saved position.")
        await self._save(batch[-1].broker_payload)

    async def _save(self, position: _Position) -> None:
        await self._state.aset(_STATE_KEY, msgspec.to_builtins(position))


class BusMessageTrigger(BaseEventTrigger):
    """The watcher of a `bus_asset`."""

    def __init__(self, **watch: Any) -> None:
        super().__init__()
        self._watch = watch

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", self._watch

    def shared_stream_key(self) -> Hashable:
        return __name__, msgspec.json.encode(self._watch, order="sorted")

    @classmethod
    def create_shared_stream_producer(cls, kwargs: dict[str, Any]) -> SharedStreamProducer:
        return _Spans(_Watch(**kwargs))

    async def filter_shared_stream(
        self, shared_stream: AsyncIterator[Any]
    ) -> AsyncIterator[TriggerEvent]:
        async for span in shared_stream:
            yield TriggerEvent({"bus": span})  # type: ignore[no-untyped-call]

    def run(self) -> AsyncIterator[TriggerEvent]:
        raise TypeError("This trigger only watches an asset; a task waits with BusMessageSensor.")


def bus_asset(
    name: str,
    patterns: str | Iterable[str],
    *,
    tags: dict[str, str] | None = None,
    key: str | None = None,
    start: str = "now",
    interval: float = 10,
    conn_id: str = DEFAULT_CONNECTION,
) -> Asset:
    """An asset that gets an event when matching messages arrive, at most every `interval` seconds.

    `start` is any form of the API's `from`, and counts only the first time that it is watched.
    """
    Patterns.parse(patterns := listed(patterns))
    wanted = {"patterns": patterns, "tags": tags, "key": key}
    trigger = BusMessageTrigger(
        **msgspec.to_builtins(_Watch(name, conn_id, wanted, start, interval))
    )
    return Asset(name, group="bus", watchers=[AssetWatcher(name=name, trigger=trigger)])
