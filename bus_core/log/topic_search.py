"""Finds topics by a part of their name or by a pattern, in an order that people choose."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bus_core.bodies import TopicList
from bus_core.log.filter import Filter
from bus_core.log.log import Log
from bus_core.patterns import Patterns, is_system, parse_pattern

Order = Literal["name", "count", "bytes", "last_seq"]


def _filter(log: Log, text: str, visible: Patterns | None) -> Filter:
    if text and not parse_pattern(text).exact:
        return Filter(Patterns.parse([text]), visible=visible)
    wanted = Filter(Patterns.parse(["!*" if is_system(text) else "*"]), visible=visible)
    if not text:
        return wanted
    names = pa.array(log.journal.topics.names, pa.string())
    return wanted.only(np.flatnonzero(pc.match_substring(names, text, ignore_case=True)))


def search_topics(
    log: Log, text: str, order: Order, rows: slice, visible: Patterns | None = None
) -> TopicList:
    """Text with no wildcard is sought anywhere in a name, in any case. Numbers sort downwards."""
    log.retention.apply()
    topics, wanted = log.journal.topics, _filter(log, text, visible)
    used = wanted.topic_mask(topics) & (topics.counters["last_topic_seq"] > 0)
    ids = topics.by_name("")
    ids = ids[used[ids]]
    if order != "name":
        ids = ids[(-topics.counters[order][ids]).argsort(kind="stable")]
    chosen = ids[rows]
    listed = log.topics(wanted.only(chosen), limit=len(chosen)).topics
    infos = {info.topic: info for info in listed}
    return TopicList([infos[topics.names[each]] for each in chosen.tolist()], len(ids))
