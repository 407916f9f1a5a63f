"""Makes one day of one report."""

from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from bus_core.errors import InvalidRequestError

from .rollups import Rollup


def make_report(spark: SparkSession, rollup: Rollup, day: date, url: str) -> bytes:
    """As Parquet."""
    messages = spark.read.format("bus").options(**rollup.options, url=url, day=str(day)).load()
    report = rollup.transform(messages)
    if not isinstance(report, DataFrame):
        raise InvalidRequestError(f"It returned {type(report).__name__}, not a Spark DataFrame.")
    names = [name.lower() for name in report.columns]
    if not names:
        raise InvalidRequestError("It gives no columns. A rollup is one SELECT.")
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InvalidRequestError(f"It gives two columns named {min(repeated)!r}.")
    sink = pa.BufferOutputStream()
    pq.write_table(report.toArrow(), sink, compression="zstd")
    return bytes(sink.getvalue())
