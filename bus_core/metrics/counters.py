"""What is counted as it happens, since the server started. No I/O."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


@dataclass(slots=True)
class Timings:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    seconds: float = 0


class Counters:
    """Plain numbers: one thread counts, so a request pays for no lock."""

    def __init__(self) -> None:
        self.published = 0
        self.published_bytes = 0
        self.read = 0
        self.requests = 0
        """In progress."""
        self.answers: Counter[tuple[str, str]] = Counter()
        """By route and status."""
        self.timings: defaultdict[str, Timings] = defaultdict(Timings)

    def answered(self, route: str, status: str, seconds: float) -> None:
        self.answers[route, status] += 1
        timings = self.timings[route]
        timings.counts[bisect_left(BUCKETS, seconds)] += 1
        timings.seconds += seconds
