"""Makes one day of one report."""

import re
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from bus_core.errors import BusError, InvalidRequestError

from .rollups import Rollup

_PYTHON_ERROR = re.compile(r"^(?:[\w.]+\.)?(\w*(?:Error|Exception): .*)$", re.MULTILINE)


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


def cause_of(error: BaseException) -> str:
    """What went wrong, without the stacks and plans that Spark wraps it in."""
    text = str(error).strip()
    if isinstance(error, BusError):
        return text
    if "Traceback (most recent call last)" in text and (raised := _PYTHON_ERROR.findall(text)):
        return str(raised[-1])
    if type(error).__module__.startswith(("pyspark", "py4j")):
        return " ".join(re.split(r";\n|\n\s*(?:at |== |JVM stacktrace)", text)[0].split())
    return f"{type(error).__name__}: {text}"
