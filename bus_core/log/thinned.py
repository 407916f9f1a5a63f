"""Which topics lost messages of which day to retention. A report over them is partial."""

from datetime import date

import numpy as np

from bus_core.log.journal import Journal
from bus_core.log.state import State
from bus_core.patterns import Patterns
from bus_core.schema import Ints, Mask
from bus_core.statements import statements

SQL = statements("log")


class Thinned:
    def __init__(self, state: State, journal: Journal) -> None:
        self._state = state
        self._journal = journal
        self._unsaved: dict[date, bytes] = {}

    def _mask(self, day: date) -> Mask:
        if (bits := self._unsaved.get(day)) is None:
            rows = self._state.read(SQL["thinned"], (day.isoformat(),)).fetchall()
            bits = rows[0][0] if rows else b"\0"
        count = len(self._journal.topics.names)
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=count).astype(np.bool_)

    def add(self, day: date, topic_ids: Ints) -> None:
        journal, mask = self._journal, self._mask(day)
        mask[topic_ids] = True
        self._unsaved = {
            d: b for d, b in self._unsaved.items() if journal.is_deferred(("thinned", d))
        }
        row = (day.isoformat(), np.packbits(mask).tobytes())
        self._unsaved[day] = row[1]
        journal.defer(
            ("thinned", day), lambda connection: connection.execute(SQL["save_thinned"], row)
        )

    def any(self, day: date, patterns: Patterns) -> bool:
        return bool((self._mask(day) & self._journal.topics.matching(patterns)).any())
