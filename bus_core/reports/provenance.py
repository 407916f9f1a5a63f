"""What a report was made from, and whether that is still what there is. No I/O."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from bus_core.log.catalog import File
from bus_core.patterns import USER_TOPICS, Patterns
from bus_core.reports.bodies import RollupInfo

ERASED = "erased"
"""In place of the digest of a report's inputs, once an erasure has taken some of them."""
_TOPICS_DIGITS, _FILES_DIGITS = 16, 32


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()


class Inputs(NamedTuple):
    """A rollup's topics, and the sealed files of one day that hold them."""

    topics: Patterns
    digest: str
    """Of the topics, and then of the files."""
    files: int
    reach: dict[str, int]
    """The last seq in each store. Only new messages raise it, where erasing changes the digest."""

    @classmethod
    def of(cls, topics: Patterns, files: list[File]) -> "Inputs":
        checksums = (str(file.contents.sha256) for file in files)
        digest = _digest(topics.texts())[:_TOPICS_DIGITS] + _digest(checksums)[:_FILES_DIGITS]
        reach = {file.store.name: file.contents.last_seq for file in files}
        return cls(topics, digest, len(files), reach)


def topics_read(rollup: RollupInfo, present: Inputs, inputs: str, code: str | None) -> Patterns:
    """Of a run with these inputs and code. One of another declaration may have read any topic."""
    same_topics = inputs[:_TOPICS_DIGITS] == present.digest[:_TOPICS_DIGITS]
    return present.topics if same_topics and rollup.code in (None, code) else USER_TOPICS


class Made(NamedTuple):
    inputs: str
    code: str | None
    partial: bool
    rows: int
    made_ns: int
    topics: Patterns
    sha256: str | None
    """None while the file is being replaced."""
    reach: dict[str, int]

    @property
    def erased(self) -> bool:
        return self.inputs == ERASED

    def misses(self, present: Inputs) -> bool:
        """Whether messages were sealed that it does not count."""
        return any(last > self.reach.get(store, 0) for store, last in present.reach.items())

    def outdated(self, rollup: RollupInfo, present: Inputs, thinned: bool) -> bool:
        if thinned:  # Making it again would lose what has expired, so new code is no reason.
            return self.misses(present) or self.erased
        return self.inputs != present.digest or rollup.code not in (None, self.code)

    def giving_way_to(self, new: "Made") -> "Made":
        """A record that is true of either's file, and leaves the day pending."""
        return self._replace(
            inputs=ERASED if self.erased else "",
            partial=self.partial or new.partial,
            topics=self.topics if self.topics == new.topics else USER_TOPICS,
            sha256=None,
            reach={},
        )
