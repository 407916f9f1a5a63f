"""The traffic rollup on the bus's files, beside the same rollup on Parquet, in one application."""

import importlib
import io
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import bus_core
from benchmarks.events import Events
from benchmarks.processes import Running, bus_server
from benchmarks.results import Row, repeated
from bus_core.settings import Settings
from bus_core.statements import FOLDER, literal

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

BATCH = 10_000
TOPICS = 20
KEYS = 10_000
NARROW = "topic, key, size, receive_ns, transmit_ns"


def _jobs(module: str) -> ModuleType:
    """The other benchmarks run without PySpark."""
    return importlib.import_module(f"bus_core.spark_jobs.{module}")


def _in_spark_alone() -> str:
    """The rollup's own file, with its first stage in Spark's dialect."""
    text = (FOLDER / "rollups" / "traffic.sql").read_text().replace("$slot_ns", str(3600 * 10**9))
    _, combine, report = re.split(r"-- (?:combine|report):", text)
    return report.replace("WITH", f"WITH combined AS ({combine.replace('//', 'DIV')}),", 1)


@contextmanager
def _filled(count: int, files: int = 1) -> Iterator[Running]:
    """With keys, and with transmit times spread as those of many senders are."""
    events, chance = Events(), np.random.default_rng(1)
    keys = pa.array([f"user-{n}" for n in range(KEYS)])
    # An offset at which it is noon, so that no midnight splits the messages.
    offset = f"{12 - time.gmtime().tm_hour:+03d}:00"
    with bus_server("--utc-offset", offset) as server, bus_core.connect(server.url) as bus:
        for _ in range(files):
            for done in range(0, count // files, BATCH):
                size = min(BATCH, count // files - done)
                delays = chance.lognormal(16, 1, size).astype(np.int64)
                batch = events.arrow(size, TOPICS)
                batch = batch.append_column("key", keys.take(chance.integers(0, KEYS, size)))
                bus.publish_batch(
                    batch.append_column("transmit_ns", pa.array(time.time_ns() - delays))
                )
            bus.rotate()
        yield server


def _seconds(work: Callable[[], pa.Table], check: Callable[[pa.Table], bool]) -> list[float]:
    """The first run warms the JVM, and is not counted."""

    def measure() -> float:
        began = time.perf_counter()
        result = work()
        took = time.perf_counter() - began
        if not check(result):
            raise RuntimeError("The report is wrong.")
        return took

    return repeated(measure, 4)[1:]


def _traffic(spark: "SparkSession", server: Running) -> pa.Table:
    found = {rollup.name: rollup for rollup in _jobs("rollups").find_rollups(Settings(), "+00:00")}
    with bus_core.connect(server.url) as bus:
        day = bus.status().day
    parquet = _jobs("making").make_report(spark, found["traffic"], day, server.url)
    return pq.read_table(io.BytesIO(parquet))


def _ours(spark: "SparkSession", server: Running, count: int) -> list[float]:
    return _seconds(
        partial(_traffic, spark, server),
        lambda report: sum(report["messages"].to_pylist()) == count,
    )


def _on_parquet(spark: "SparkSession", server: Running) -> dict[str, list[float]]:
    with bus_core.connect(server.url) as bus:
        paths = [str(server.folder / file.path) for file in bus.files()]
    expected = _traffic(spark, server).to_pylist()

    def seconds(source: Callable[[], "DataFrame"]) -> list[float]:
        def roll_up() -> pa.Table:
            source().createOrReplaceTempView("messages")
            return spark.sql(_in_spark_alone()).toArrow()

        return _seconds(roll_up, lambda report: bool(report.to_pylist() == expected))

    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as duck:
        target = str(Path(folder, "messages.parquet"))

        def exported(columns: str) -> "DataFrame":
            duck.execute(
                f"COPY (SELECT {columns} FROM read_duckdb(?)) TO {literal(target)}", [paths]
            )
            return spark.read.parquet(target)

        narrow = seconds(partial(exported, NARROW))
        whole = seconds(partial(exported, "*"))
        ready = seconds(partial(spark.read.parquet, target))
    return {
        "export to Parquet, then Spark": whole,
        "export of five columns, then Spark": narrow,
        "Spark on ready Parquet": ready,
    }


def run(scale: float) -> list[Row]:
    small = max(int(1_000_000 * scale), 1000)
    large, many = 10 * small, max(int(1000 * scale), 100)
    work = f"Traffic rollup of {large:,} messages"
    with _jobs("session").spark_session(
        "local[*]", {"spark.sql.session.timeZone": "+00:00"}
    ) as spark:

        def seconds(count: int, files: int = 1) -> list[float]:
            with _filled(count, files) as server:
                return _ours(spark, server, count)

        with _filled(large) as server:
            ours = _ours(spark, server, large)
            rows = [
                Row(work, "msg/s", [large / s for s in ours], peer, [large / s for s in theirs])
                for peer, theirs in _on_parquet(spark, server).items()
            ]
        rows[0].at_least = 2
        return [
            *rows,
            Row(work, "s", ours, f"{small:,} messages", seconds(small), at_most=10),
            Row(
                f"Traffic rollup of {many:,} files of 1,000 messages",
                "s",
                seconds(1000 * many, many),
                "10 files",
                seconds(10_000, 10),
                at_most=many / 10,
            ),
        ]
