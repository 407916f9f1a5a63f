"""Erasing: each file that holds a matching message is replaced by a copy without it.

An erasure is recorded before it begins and can be repeated, so a crash only delays it. It reaches
expired rows too, since their bytes are still on the disk.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow.compute as pc
from gevent.lock import Semaphore

from bus_core import codec
from bus_core.bodies import Erase, Erased
from bus_core.errors import FileDamagedError, InvalidRequestError, StorageFailedError
from bus_core.log.archiver import Archiver
from bus_core.log.catalog import Catalog
from bus_core.log.filter import Filter
from bus_core.log.journal import Journal
from bus_core.log.reader import Reader
from bus_core.log.removal import Rows
from bus_core.log.retention import Retention
from bus_core.log.rewriter import Rewriter
from bus_core.log.state import State
from bus_core.log.windows import Scan
from bus_core.patterns import Patterns
from bus_core.schema import Mask, distinct, numbers
from bus_core.statements import statements

SQL = statements("log")
COPIES = Patterns.parse(["!dead/*", "!redriven/*"])
ORIGIN_TAG, SEQ_TAG = "bus.topic", "bus.seq"
"""On a copy, the topic and seq of its original."""


class _Erasure(Erase):
    seqs: list[int] | None = None
    """If set, only these go: no copy is sought, and the state is not scrubbed."""

    def filter(self) -> Filter:
        return Filter(Patterns.parse(self.topics or ["*"]), tuple(self.tags.items()), self.key)


class Eraser:
    def __init__(
        self,
        state: State,
        journal: Journal,
        catalog: Catalog,
        archiver: Archiver,
        reader: Reader,
        retention: Retention,
        rewriter: Rewriter,
    ) -> None:
        self._state = state
        self._journal = journal
        self._catalog = catalog
        self._archiver = archiver
        self._reader = reader
        self._retention = retention
        self._rewriter = rewriter
        self._lock = Semaphore()
        self.on_scrub: list[Callable[[], None]] = []
        """They delete other copies of what was erased. They may wait."""
        self.unfinished = bool(state.read(SQL["erasures"]).fetchall())

    def erase(self, request: Erase) -> Erased:
        if not (request.topics or request.tags or request.key is not None):
            raise InvalidRequestError('Name `topics`, a `key` or `tags`; ["*"] is every topic.')
        self._retention.apply()
        erasure = _Erasure(request.topics, request.key, request.tags)
        erased, through = Erased(0, 0), self._journal.tail.head
        scan = Scan(erasure.filter(), through, columns=("seq", "size"))
        for window in self._reader.scan(scan, 0):
            erased.count += len(window.batch)
            erased.bytes += int(numbers(window.batch, "size").sum())
        if not request.dry_run:
            self._begin(erasure, through)
        return erased

    def erase_seqs(self, topic: str, seqs: list[int]) -> None:
        self._begin(_Erasure([topic], seqs=seqs), max(seqs))

    def _begin(self, erasure: _Erasure, through: int) -> None:
        self._state.execute(SQL["add_erasure"], (through, codec.to_json(erasure)))
        self.unfinished = True
        self.finish()

    def finish(self) -> None:
        """Carries out every erasure that has begun. A damaged file fails it, after all the rest."""
        damage: list[FileDamagedError] = []
        with self._lock:
            while erasures := self._state.read(SQL["erasures"]).fetchall():
                erasure_id, through, saved = erasures[0]
                erasure = codec.from_json(saved, _Erasure) if saved else None
                if erasure:
                    damage += self._sweep(erasure, through, copies=False)
                if not erasure or erasure.seqs is None:
                    # Copies go last, so that none can be made of a message about to be erased.
                    damage += self._sweep(erasure, through, copies=True) if erasure else []
                    self._state.execute(SQL["blank_erasure"], (erasure_id,))
                    if not self._journal.scrub():
                        raise StorageFailedError("The state is being read. The erasure will go on.")
                    for listener in self.on_scrub:
                        listener()
                self._state.execute(SQL["forget_erasure"], (erasure_id,))
            self.unfinished = False
        if damage:
            raise FileDamagedError(f"All else was erased, but not from one file. {damage[0]}")

    def _sweep(self, erasure: _Erasure, through: int, *, copies: bool) -> list[FileDamagedError]:
        """Removes the matching messages up to `through`, or else their copies."""
        self._archiver.drain(forget=True)
        mask = self._journal.topics.matching(COPIES if copies else erasure.filter().topics)
        matches, damage = partial(self._matches, erasure, through, copies=copies), []
        for file in self._catalog:
            held = self._catalog.tally(file)["topic"]
            if mask[held[held < len(mask)]].any():
                try:
                    self._rewriter.remove(file, matches)
                except FileDamagedError as error:
                    damage.append(error)
        self._rewriter.destroy_replaced()
        return damage

    def _matches(self, erasure: _Erasure, through: int, rows: Rows, *, copies: bool) -> Mask:
        wanted = erasure.filter()
        if copies:
            origins = pc.map_lookup(rows.batch["tags"], ORIGIN_TAG, "first")
            names, codes = distinct(origins.fill_null(""))
            mask = np.array([wanted.topics.matches(name) for name in names], np.bool_)[codes]
            seqs = pc.map_lookup(rows.batch["tags"], SEQ_TAG, "first").fill_null("0")
            mask &= seqs.cast("int64").to_numpy() <= through
        else:
            mask = wanted.topic_mask(self._journal.topics)[rows.topic_ids] & (rows.seqs <= through)
        if erasure.seqs is not None:
            mask &= np.isin(rows.seqs, erasure.seqs)
        return wanted.narrow(rows.batch, mask)
