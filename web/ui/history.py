"""The metrics' recent samples, as the series that charts draw."""

from bus_core.bus import Bus
from bus_core.times import SECOND

TREND_SECONDS = 900
_TREND_POINTS = 48
_FIELDS = ("published_per_second", "read_per_second", "published_bytes_per_second", "file_bytes")

Series = list[float | None]


def chart_series(bus: Bus, seconds: int, subscription: str | None) -> dict[str, Series]:
    """`lag` is one subscription's, where it was sampled, or else the sum of them all."""
    samples = bus.metrics.history(seconds)
    series: dict[str, Series] = {name: [getattr(s, name) for s in samples] for name in _FIELDS}
    series["time"] = [sample.time / SECOND for sample in samples]
    series["lag"] = [
        sum(sample.lag.values()) if subscription is None else sample.lag.get(subscription)
        for sample in samples
    ]
    return series


def lag_trends(bus: Bus, names: list[str]) -> dict[str, list[int]]:
    samples = bus.metrics.history(TREND_SECONDS)
    chosen = samples[:: -(len(samples) // _TREND_POINTS + 1)][::-1]
    return {name: [each.lag[name] for each in chosen if name in each.lag] for name in names}
