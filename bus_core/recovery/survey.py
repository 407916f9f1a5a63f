"""What a DuckDB file holds, learnt from the file alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bus_core.log import duckfile
from bus_core.log.inspection import FILE_ERRORS, SQL, Contents, blames_machine, read_through


class TopicOutline(NamedTuple):
    name: str
    messages: int
    bytes: int
    first_seq: int
    last_seq: int
    last_topic_seq: int
    first_ns: int
    last_ns: int


def outline(path: Path, first_seq: int = 0) -> list[TopicOutline]:
    rows = duckfile.run(path, SQL["outline_topics"].format(first=first_seq))
    return [TopicOutline(*row) for row in rows]


@dataclass(frozen=True, slots=True)
class Survey:
    path: Path
    label: duckfile.Label
    contents: Contents
    topics: list[TopicOutline]

    def count_after(self, seq: int) -> int:
        held = self.contents
        if not held.first_seq <= seq < held.last_seq:
            return held.count if seq < held.first_seq else 0
        query = SQL["count_rows"].format(first=seq + 1, last=held.last_seq)
        return int(duckfile.run(self.path, query)[0][0])


def survey(path: Path) -> Survey | str:
    """Reads every row. A string says why that cannot be done."""
    try:
        label, topics = duckfile.read_label(path), outline(path)
        read_through(path)
        query = SQL["envelope_bytes"].format(envelope=duckfile.SQL["envelope"])
        [(envelope_bytes,)] = duckfile.run(path, query)
    except FILE_ERRORS as error:
        if blames_machine(error):
            raise
        return "DuckDB cannot read it"
    if not topics:
        return "it holds no messages"
    _, counts, sizes, firsts, lasts, _, first_times, last_times = zip(*topics, strict=True)
    contents = Contents(
        *(sum(counts), path.stat().st_size, sum(sizes)),
        *(min(firsts), max(lasts), min(first_times), max(last_times), envelope_bytes),
    )
    return Survey(path, label, contents, topics)
