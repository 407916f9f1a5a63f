"""Lets Airflow load the pipeline's DAGs from the installed package."""

from pathlib import Path
from typing import Any

from airflow.dag_processing.bundles.local import LocalDagBundle


class BusDagBundle(LocalDagBundle):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(path=str(Path(__file__).with_name("bundled")), **kwargs)
