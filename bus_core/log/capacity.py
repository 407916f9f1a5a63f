"""Refuses publishes to a store that is full, where its limits say so rather than to make room."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bus_core.errors import LimitReachedError, StoreFullError
from bus_core.log.commit import Gate
from bus_core.log.retention import Retention
from bus_core.log.stores import Store, Stores
from bus_core.schema import Ints
from bus_core.units import format_size


def open_gate(stores: Stores, retention: Retention) -> Gate | None:
    """For one group of publishes, each of which takes room from the next."""
    if not stores.any_refuses:
        return None
    retention.apply()
    held = stores.counters.copy()

    def gate(store_ids: Ints, drafts: pa.RecordBatch) -> None:
        sizes = pc.binary_length(drafts["payload"]).to_numpy()
        counts = np.bincount(store_ids, minlength=len(held))
        nbytes = np.bincount(store_ids, sizes, len(held)).astype(np.int64)
        for store_id in counts.nonzero()[0]:
            _check_room(stores.all[store_id], held[store_id], counts[store_id], nbytes[store_id])
        held["count"] += counts
        held["bytes"] += nbytes

    return gate


def _check_room(store: Store, held: np.void, count: int, nbytes: int) -> None:
    if store.limits.when_full != "refuse":
        return
    for setting, used, wanted, shown in (
        ("max_messages", held["count"], count, str),
        ("max_bytes", held["bytes"], nbytes, format_size),
    ):
        if (most := getattr(store.limits, setting)) is not None and used + wanted > most:
            limit = f"{setting} of {shown(most)}"
            if wanted > most:
                raise LimitReachedError(
                    f"This publish alone exceeds the {limit} of the store {store.name!r}. "
                    "Send less at once, or raise the limit."
                )
            raise StoreFullError(
                f"The store {store.name!r} is at its {limit}. Retry when it has room, raise the "
                'limit, or set when_full = "drop_oldest".'
            )
