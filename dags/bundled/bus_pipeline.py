"""The Airflow DAGs of the bus behind the connection `bus_default`.

Parsing reads the time zone from the BUS_* variables or bus.toml, and never calls the bus.
"""

# Airflow loads this file by its path, so the import cannot be relative.
from bus_core.dags.pipeline import rollup_dag, rotate_dag  # type: ignore[import-not-found]

from bus_core.settings import load_settings

rotate = rotate_dag(load_settings().zone)
rollup = rollup_dag()
