"""The bus in Prometheus's terms. No label holds a topic, a store or anything from a request."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from bus_core.bus import Bus
from bus_core.metrics.counters import BUCKETS

MOST_SUBSCRIPTIONS = 1000
_OF_SUBSCRIPTIONS = (
    ("lag", "lag_messages", "Matching messages that are neither acked, dead nor removed."),
    ("lag_seconds", "lag_seconds", "The age of the oldest message that is owed."),
    ("in_flight", "in_flight_messages", "Messages that consumers hold."),
    ("dead", "dead_messages", "Dead letters."),
    ("missed", "missed_messages", "Messages that were removed while they were owed."),
)


def registry(bus: Bus) -> CollectorRegistry:
    collectors = CollectorRegistry()
    collectors.register(_BusCollector(bus))
    ProcessCollector(registry=collectors)
    return collectors


class _BusCollector(Collector):
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def collect(self) -> Iterator[Metric]:
        yield from self._log()
        yield from self._subscriptions()
        yield from self._requests()

    def _log(self) -> Iterator[Metric]:
        bus, counters, status = self._bus, self._bus.metrics.counters, self._bus.status()
        for name, value, meaning in (
            ("published_messages", counters.published, "Users' messages stored."),
            ("published_bytes", counters.published_bytes, "Their payloads' bytes."),
            ("read_messages", counters.read, "Messages sent to readers and consumers."),
        ):
            yield CounterMetricFamily(f"bus_{name}", meaning, value)
        now, waiting = bus.clock.monotonic(), bus.log.archiver.backlog.stores.values()
        oldest = min((each.since for each in waiting if each.since > 0), default=now)
        for name, measure, meaning in (
            ("messages", status.messages, "Users' messages that are kept."),
            ("payload_bytes", status.bytes, "Their payloads' bytes."),
            ("topics", status.topics, "Users' topics."),
            ("last_seq", status.last_seq, "The highest seq."),
            ("file_bytes", status.file_bytes, "The size of the files of users' messages."),
            ("free_disk_bytes", status.free_disk, "Free space on the store root's disk."),
            ("backlog_messages", status.unarchived, "Users' messages not yet in a file."),
            ("backlog_seconds", now - oldest, "The longest that a store has waited for a write."),
            ("waiters", status.waiters, "Readers and consumers that wait for a message."),
            ("notices", len(status.notices), "Things that need attention; see `bus status`."),
            ("ready", not any(n.blocking for n in status.notices), "1 if /readyz answers 200."),
        ):
            yield GaugeMetricFamily(f"bus_{name}", meaning, float(measure))
        files = GaugeMetricFamily("bus_files", "Files of users' messages.", labels=["state"])
        states = Counter(file.state for file in bus.log.files())
        for state in ("active", "sealed", "damaged"):
            files.add_metric([state], states[state])
        yield files
        build = GaugeMetricFamily("bus_build_info", "Always 1.", labels=["version"])
        build.add_metric([status.version], 1)
        yield build

    def _subscriptions(self) -> Iterator[Metric]:
        count = len(self._bus.subscriptions.named)
        yield GaugeMetricFamily("bus_subscriptions", "Subscriptions.", count)
        infos = self._bus.metrics.subscriptions(MOST_SUBSCRIPTIONS)
        for field, name, meaning in _OF_SUBSCRIPTIONS:
            family = GaugeMetricFamily(f"bus_subscription_{name}", meaning, labels=["subscription"])
            for info in infos:
                family.add_metric([info.name], getattr(info, field))
            yield family

    def _requests(self) -> Iterator[Metric]:
        counters = self._bus.metrics.counters
        yield GaugeMetricFamily(
            "bus_http_requests_in_progress", "With waiters and open streams.", counters.requests
        )
        answers = CounterMetricFamily("bus_http_requests", "Answers.", labels=["route", "status"])
        for labels, count in counters.answers.items():
            answers.add_metric(labels, count)
        yield answers
        durations = HistogramMetricFamily(
            "bus_http_request_duration_seconds", "Until the answer begins.", labels=["route"]
        )
        bounds = [*map(str, map(float, BUCKETS)), "+Inf"]
        for route, timings in counters.timings.items():
            buckets = list(zip(bounds, accumulate(timings.counts), strict=True))
            durations.add_metric([route], buckets, timings.seconds)
        yield durations
