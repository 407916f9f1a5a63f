"""A benchmark's result: our samples beside a peer's from the same run."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass
class Row:
    """With a peer, the result is ours divided by the peer's. `at_least` and `at_most` bound it."""

    work: str
    unit: str
    ours: Sequence[float]
    peer: str = ""
    theirs: Sequence[float] = field(default_factory=tuple)
    at_least: float | None = None
    at_most: float | None = None
    others: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Further peers, which are shown and not compared with."""

    @property
    def result(self) -> float:
        return statistics.median(self.ours) / (statistics.median(self.theirs) if self.theirs else 1)

    @property
    def verdict(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:g}: {'met' if self.result >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            return f"≤ {self.at_most:g}: {'met' if self.result <= self.at_most else 'MISSED'}"
        return ""

    def cells(self) -> list[str]:
        peers = {self.peer: self.theirs, **self.others}
        peer = "; ".join(f"{name} {_spread(samples)}" for name, samples in peers.items() if samples)
        ratio = f"{self.result:.2f}x" if self.theirs else ""
        return [f"{self.work} ({self.unit})", _spread(self.ours), peer, ratio, self.verdict]


def against(
    work: str,
    unit: str,
    ours: Sequence[float],
    peers: Mapping[str, Sequence[float]],
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    """Compares with the best peer: the lowest if `at_most` is given, and otherwise the highest."""
    if not peers:
        return Row(work, unit, ours)
    best = (min if at_most else max)(peers, key=lambda name: statistics.median(peers[name]))
    others = {name: samples for name, samples in peers.items() if name != best}
    return Row(work, unit, ours, best, peers[best], at_least, at_most, others)


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise RuntimeError(f"Wrong {what}: {found!r:.200}, where {expected!r:.200} was expected.")


def _number(value: float) -> str:
    if value >= 999.5:
        return f"{value / 1e6:.2f}M" if value >= 999_500 else f"{value / 1000:.3g}k"
    return f"{value:.3g}"


def _spread(samples: Sequence[float]) -> str:
    median = _number(statistics.median(samples))
    return (
        median
        if len(samples) == 1
        else f"{median} ({_number(min(samples))} to {_number(max(samples))})"
    )


def table(rows: Sequence[Row]) -> str:
    lines = [
        ["Work", "bus-core", "Peer", "Ratio", "Target"],
        ["---"] * 5,
        *(r.cells() for r in rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def repeated(measure: Callable[[], float], times: int = 3) -> list[float]:
    return [measure() for _ in range(times)]


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def rates_by_thirds(counts: Iterable[int], total: int) -> list[float]:
    """Times one pass over `total` messages. `counts` does the work, and yields each step's."""
    rates, done, marked, since = list[float](), 0, 0, time.perf_counter()
    for count in counts:
        done += count
        if done * 3 >= total * (len(rates) + 1):
            now = time.perf_counter()
            rates.append((done - marked) / (now - since))
            marked, since = done, now
        if done >= total:
            break
    check("number of messages", done, total)
    return rates


def tenfold(
    work: str, unit: str, once: Sequence[float], ten_times: Sequence[float], at_most: float = 10
) -> Row:
    return Row(work, unit, ten_times, "at a tenth of the data", once, at_most=at_most)
