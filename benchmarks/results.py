"""A benchmark's result: our samples beside a peer's from the same run."""

import statistics
from collections.abc import Callable, Sequence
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
        peer = f"{self.peer} {_spread(self.theirs)}" if self.theirs else ""
        ratio = f"{self.result:.2f}x" if self.theirs else ""
        return [f"{self.work} ({self.unit})", _spread(self.ours), peer, ratio, self.verdict]


def _number(value: float) -> str:
    if value >= 1000:
        return f"{value / 1e6:.2f}M" if value >= 1e6 else f"{value / 1000:.3g}k"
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
