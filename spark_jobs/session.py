"""Starts and stops the Spark application of the rollups."""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from bus_core.errors import CannotStartError

from . import register
from .causes import cause_of
from .java import java_environment

_LOGGING = Path(__file__).with_name("log4j2.properties")


def _defaults(master: str, scratch: Path) -> dict[str, str]:
    conf = {
        "spark.app.name": "bus rollup",
        "spark.master": master,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": str(sys.stderr.isatty()).lower(),
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.driver.defaultJavaOptions": (
            f'-Dlog4j2.configurationFile={_LOGGING.as_uri()} "-Djava.io.tmpdir={scratch}"'
        ),
    }
    if master.startswith("local"):
        conf |= {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": "2g",
            # A rollup that needs more memory must not take the application down with it.
            "spark.driver.maxResultSize": "512m",
            "spark.executor.killOnFatalError.depth": "0",
            "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
        }
    return conf


@contextmanager
def spark_session(master: str, conf: Mapping[str, str]) -> Iterator[SparkSession]:
    """A session that knows the data source. `conf` beats the defaults. One for each process."""
    with tempfile.TemporaryDirectory(prefix="bus-spark-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        os.environ |= java_environment(scratch)
        os.environ["PYSPARK_DRIVER_PYTHON"] = sys.executable
        os.environ.setdefault("PYSPARK_PYTHON", conf.get("spark.pyspark.python", sys.executable))
        if master.startswith("local"):
            os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        # These print a failed query's Java stack, beside the error that is raised.
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)
        # The rollups exchange Arrow, and use no pandas.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        builder = SparkSession.builder.config(map={**_defaults(master, scratch), **conf})
        try:
            spark = builder.getOrCreate()
        except Exception as error:  # Py4J passes on whatever Java threw.
            gave_up = "stopped SparkContext" in str(error)
            cause = "its master does not answer." if gave_up else cause_of(error)
            raise CannotStartError(f"Spark did not start on {master}: {cause}") from None
        try:
            register(spark)
            yield spark
        finally:
            spark.stop()
