"""A rollup in Python. Name it as `customers:top_customers`."""

from bus_core.spark_jobs import rollup
from pyspark.sql import DataFrame, functions


@rollup(topics="orders.*", columns="key", fields="amount DECIMAL(18, 2)")
def top_customers(messages: DataFrame) -> DataFrame:
    """The hundred keys that spent the most."""
    spent = messages.groupBy("key").agg(functions.sum("amount").alias("spent"))
    return spent.orderBy(functions.desc("spent"), "key").limit(100)
