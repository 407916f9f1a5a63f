"""A running bus: all that one store root holds. The API, the UI and the tests go through it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.metadata import version
from typing import Self

from bus_core import disk
from bus_core.access.tokens import Tokens
from bus_core.bodies import Notice, Status
from bus_core.clock import Clock, SteadyClock
from bus_core.days import zone_name
from bus_core.errors import DiskFullError
from bus_core.log.log import Log
from bus_core.log.state import State
from bus_core.metrics.metrics import HISTORY_INTERVAL, Metrics
from bus_core.metrics.seals import Seals
from bus_core.patterns import USER_TOPICS
from bus_core.query.queries import Queries
from bus_core.recovery.patrol import Patrol
from bus_core.recovery.repairs import Repairs
from bus_core.recovery.snapshots import Snapshots
from bus_core.reports.reports import Reports
from bus_core.settings import Settings
from bus_core.subscriptions.subscriptions import Subscriptions
from bus_core.threads import Chore
from bus_core.times import SECOND, Time
from bus_core.units import format_duration

VERSION = version("bus-core")
_ANNOUNCE_INTERVAL = 5.0
_TOKEN_INTERVAL = 0.5


class Bus:
    def __init__(self, settings: Settings, clock: Clock | None = None) -> None:
        self.settings = settings
        self.clock = SteadyClock(clock or Clock())
        with ExitStack() as resources:
            resources.enter_context(disk.lock_root(settings.root))
            disk.make_private(settings.root)
            self.state = State(settings.root)
            resources.callback(self.state.close)
            self.log = Log(settings, self.state, self.clock, resources)
            self.tokens = Tokens(settings, self.state, self.log.waiters)
            self.subscriptions = Subscriptions(
                self.state, self.log, self.clock, settings.subscriptions
            )
            resources.callback(self.subscriptions.close)
            self.reports = Reports(settings.root, self.state, self.log)
            resources.callback(self.reports.close)
            self.patrol = Patrol(self.log.catalog, self.reports)
            resources.callback(self.patrol.close)
            self.repairs = Repairs(self.log, self.subscriptions, self.reports, self.patrol)
            resources.callback(self.repairs.close)
            self.snapshots = Snapshots(settings, self.log, self.reports, self.clock)
            resources.callback(self.snapshots.close)
            self.sql = Queries(settings, self.log, self.reports)
            resources.callback(self.sql.workers.close)
            self.metrics = Metrics(self.log, self.subscriptions, self.clock)
            self._chores = [self.log.archiver.chore, self.log.housekeeper, self.subscriptions.chore]
            self._resources = resources.pop_all()
        self._start("doorkeeper", self.tokens.read, _TOKEN_INTERVAL)

    def start_system_topics(self) -> None:
        """From now on the bus samples itself, and publishes to `!system/*`, which takes seqs."""
        announcer = self._start("announcer", Seals(self.log).announce, _ANNOUNCE_INTERVAL)
        self.log.archiver.writer.on_seal.append(lambda _: announcer.wake())
        announcer.wake()
        self._start("sampler", self.metrics.record, HISTORY_INTERVAL)
        if interval := self.settings.metrics_interval:
            self._start("reporter", self.metrics.publish, interval)

    def _start(self, name: str, step: Callable[[], None], interval: float) -> Chore:
        self._chores.append(chore := Chore(name, step, interval))
        self._resources.callback(chore.stop)
        return chore

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def stopping(self) -> bool:
        return self.log.waiters.closed

    def stop(self) -> None:
        """Answers those who wait, and has new requests turned away."""
        self.log.waiters.close()
        self.sql.workers.stop()

    def close(self) -> None:
        self.stop()
        self._resources.close()

    def notices(self) -> Iterator[Notice]:
        log = self.log
        for chore in self._chores:
            if chore.failure:
                blocking = chore is log.archiver.chore
                yield Notice(
                    f"{chore.name}_failing", f"The {chore.name}: {chore.failure}", blocking
                )
        try:
            log.check_disk()
        except DiskFullError as error:
            yield Notice(error.code, error.detail, blocking=True)
        self.clock.now_ns()
        if leap := self.clock.doubted_leap_ns:
            yield Notice(
                "clock_jumped",
                f"The system clock jumped {format_duration(leap / SECOND)} ahead. The bus keeps "
                "its own time, so nothing expires early. If the clock is right, restart the bus.",
            )
        yield from log.retention.notices.values()
        yield from self.patrol.notices()

    def status(self) -> Status:
        log, journal = self.log, self.log.journal
        files = log.files()
        now_ns, day = journal.now()
        topics = journal.topics.counters[journal.topics.matching(USER_TOPICS)]
        return Status(
            version=VERSION,
            bus_id=journal.bus_id,
            epoch=journal.epochs[-1][0],
            store_root=str(self.settings.root),
            timezone=zone_name(self.settings.zone),
            time=Time(now_ns),
            day=day.date,
            next_rotation=Time(day.end_ns),
            last_seq=journal.tail.head,
            messages=int(topics["count"].sum()),
            bytes=int(topics["bytes"].sum()),
            topics=int((topics["last_topic_seq"] > 0).sum()),
            files=len(files),
            file_bytes=sum(file.contents.bytes for file in files),
            free_disk=log.free_disk(),
            unarchived=log.archiver.backlog.from_users(journal.stores.all),
            waiters=len(log.waiters),
            notices=list(self.notices()),
        )
