"""The `bus` data source for PySpark, and the rollups that make reports with it."""

from typing import TYPE_CHECKING

from .rollups import rollup

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

__all__ = ["register", "rollup"]


def register(spark: "SparkSession") -> None:
    """Makes `format("bus")` known to a session, for `read` and `readStream`."""
    from .source import BusDataSource  # noqa: PLC0415

    spark.dataSource.register(BusDataSource)
