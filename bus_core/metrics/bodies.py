"""The JSON of the metrics' API and of the `!system/metrics` topic."""

from msgspec import Struct

from bus_core.times import Time


class Sample(Struct):
    """The bus at one time. Rates are means since the sample before. Counts are users' messages.

    `requests` are in progress, and include the `waiters` and open streams. `backlog` counts the
    messages that are in the journal and not yet in a file. `lag` is by subscription.
    """

    time: Time
    published_per_second: float
    published_bytes_per_second: float
    read_per_second: float
    requests: int
    waiters: int
    backlog: int
    file_bytes: int
    free_disk: int
    lag: dict[str, int]
    lag_seconds: dict[str, float]


class SampleList(Struct):
    samples: list[Sample]
