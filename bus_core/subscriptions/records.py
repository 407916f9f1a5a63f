"""Subscriptions and queues in the state. A save writes only the deliveries that changed."""

import sqlite3

import numpy as np

from bus_core import codec
from bus_core.log.cursor import Cursor
from bus_core.log.state import Change, State
from bus_core.log.tally import locate, runs
from bus_core.statements import statements
from bus_core.subscriptions.bodies import SubscriptionSettings
from bus_core.subscriptions.queue import ENTRY, PARKED, Queue, Records, Stage
from bus_core.times import SECOND

SQL = statements("subscriptions")


def load_queues(
    state: State, subscription: str, ack_timeout: float, now: float, now_ns: int
) -> list[Queue]:
    """A consumer could not extend its leases while the server was away, so they start afresh."""
    queues = []
    for queue_id, consumer, position, missed, told, seen_ns, keys in state.read(
        SQL["queues"], (subscription,)
    ).fetchall():
        parts = [np.empty(0, ENTRY)]
        for saved_ns, saved in state.read(SQL["entries"], (queue_id,)):
            parts.append(np.frombuffer(saved, ENTRY).copy())
            parts[-1]["due"] += now - max(now_ns - saved_ns, 0) / SECOND
        entries = np.sort(np.concatenate(parts), order="seq")
        entries["due"][entries["stage"] == Stage.LEASED] = now + ack_timeout
        parked = np.frombuffer(keys or b"", PARKED)
        queues.append(Queue(queue_id, consumer, position, entries, parked, missed, told, seen_ns))
    return queues


class QueueRecord:
    """Knows what the state holds of one queue."""

    def __init__(self, subscription: str, queue: Queue, *, saved: bool) -> None:
        self._subscription = subscription
        self._queue = queue
        self._parked: Records | None = queue.parked if saved else None
        """As saved. None if the state may hold anything, so that all must be written."""

    @property
    def changed(self) -> bool:
        return self._queue.changed or self._parked is None

    def doubt(self) -> None:
        self._parked = None

    def saving(self, now: float, now_ns: int) -> Change:
        """Call `doubt` if the change is not made."""
        queue, whole = self._queue, self._parked is None
        tokens, entries = list(queue.changed_tokens), queue.entries
        changed = whole | locate(np.sort(tokens), entries["token"])[1]
        entries = entries.compress(changed)
        entries["due"] = np.maximum(entries["due"] - now, 0)
        order, starts = runs(entries["token"])
        groups = np.split(entries.take(order), starts[1:]) if len(entries) else []
        rows = [(queue.id, int(group["token"][0]), now_ns, group.tobytes()) for group in groups]
        head = (
            queue.id,
            self._subscription,
            queue.consumer,
            queue.position,
            queue.told,
            queue.seen_ns,
        )
        parked = None if queue.parked is self._parked else queue.parked.tobytes()
        self._parked, queue.changed_tokens, queue.changed = queue.parked, set(), False

        def change(connection: sqlite3.Connection) -> None:
            connection.execute(SQL["save_queue"], head)
            if whole:
                connection.execute(SQL["forget_entries"], (queue.id,))
            else:
                connection.execute(SQL["forget_tokens"], (queue.id, codec.to_json(tokens).decode()))
            if rows:
                connection.executemany(SQL["save_entries"], rows)
            if parked is not None:
                connection.execute(SQL["save_parked"], (queue.id, parked))

        return change


def saving_subscription(name: str, settings: SubscriptionSettings, origin: Cursor) -> Change:
    row = (name, codec.to_json(settings), str(origin))
    return lambda connection: connection.execute(SQL["save_subscription"], row)


def forgetting_subscription(name: str) -> Change:
    return lambda connection: connection.execute(SQL["forget_subscription"], (name,))


def forgetting_queue(queue: Queue) -> Change:
    names = ("forget_queue", "forget_parked", "forget_entries")
    return lambda connection: [connection.execute(SQL[name], (queue.id,)) for name in names]


def saving_missed(queue: Queue) -> Change:
    values = (queue.missed, queue.id)
    return lambda connection: connection.execute(SQL["save_missed"], values)
