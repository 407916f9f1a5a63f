"""What a caller may see of files, reports and totals, which span topics."""

from collections.abc import Callable
from datetime import date

from msgspec.structs import replace

from bus_core.access.caller import Caller
from bus_core.bodies import Notice, Status
from bus_core.bus import Bus
from bus_core.errors import ForbiddenError, NotFoundError
from bus_core.log.catalog import File
from bus_core.log.filter import Filter
from bus_core.metrics import metrics
from bus_core.patterns import ALL_TOPICS, USER_TOPICS, Patterns
from bus_core.reports.bodies import ReportInfo, RollupInfo
from bus_core.schema import Mask

_METRICS = Patterns.parse([metrics.TOPIC])


def _seen_in(bus: Bus, file: File, wanted: Filter) -> Mask:
    """For each topic in the file."""
    held = bus.log.catalog.tally(file)["topic"]
    seen: Mask = wanted.topic_mask(bus.log.journal.topics)[held]
    return seen


def files(
    bus: Bus,
    caller: Caller,
    topics: Patterns = USER_TOPICS,
    chosen: Callable[[File], bool] = lambda _: True,
) -> list[File]:
    """Those with a message that it may read, so that a report never misses one in silence."""
    wanted, found = Filter(topics, visible=caller.narrowing(topics)), bus.log.files(topics, chosen)
    if caller.covers("read", topics):
        return found
    return [file for file in found if _seen_in(bus, file, wanted).any()]


def whole_file(bus: Bus, caller: Caller, file_id: int) -> File:
    file, visible = bus.log.file(file_id), caller.topics("read")
    if visible is not None and not _seen_in(bus, file, Filter(ALL_TOPICS, visible=visible)).all():
        raise ForbiddenError(
            f"File {file_id} holds topics that the token {caller.name!r} may not read. Read its "
            "messages by /v1/messages or SQL, or keep its topics in a store of their own."
        )
    return file


def reports(bus: Bus, caller: Caller) -> list[ReportInfo]:
    return bus.reports.all(caller.topics("read"))


def require_report(bus: Bus, caller: Caller, name: str, day: date) -> None:
    if not (caller.covers("read") or bus.reports.shown(name, day, caller.topics("read"))):
        raise NotFoundError(
            f"There is no report {name!r} for {day} that the token {caller.name!r} may read."
        )


def rollups(bus: Bus, caller: Caller) -> list[RollupInfo]:
    declared = bus.reports.rollups.values()
    return [each for each in declared if caller.covers("read", Patterns.parse(each.topics))]


def sees_metrics(caller: Caller) -> bool:
    """They count all topics, and name all subscriptions."""
    return caller.covers("read") or caller.covers("read", _METRICS)


def require_metrics(caller: Caller) -> None:
    if not sees_metrics(caller):
        raise caller.refusal(f"read:{metrics.TOPIC}")


def status(bus: Bus, caller: Caller) -> Status:
    whole = bus.status()
    if caller.covers("read"):
        return whole
    held, topics = files(bus, caller), bus.log.journal.topics
    counters = topics.counters[Filter(visible=caller.topics("read")).topic_mask(topics)]
    return replace(
        whole,
        store_root="",
        messages=int(counters["count"].sum()),
        bytes=int(counters["bytes"].sum()),
        topics=int((counters["last_topic_seq"] > 0).sum()),
        files=len(held),
        file_bytes=sum(file.contents.bytes for file in held),
        unarchived=0,
        waiters=0,
        notices=[
            Notice(notice.code, "The bus is not ready; its owner can see why.", blocking=True)
            for notice in whole.notices
            if notice.blocking
        ],
    )
