"""An Airflow DAG that asks another service for an export, waits for it, and closes the day."""

from airflow.sdk import DAG
from bus_core.dags.operators import BusPublishOperator, BusRotateOperator
from bus_core.dags.pipeline import sealed_files
from bus_core.dags.sensor import BusMessageSensor

with DAG("request_export", schedule=None):
    request = BusPublishOperator(
        task_id="request",
        topic="exports.requested",
        key="{{ run_id }}",
        payload={"table": "customers"},
    )
    answer = BusMessageSensor(
        task_id="answer", patterns="exports.done", key="{{ run_id }}", timeout=3600
    )
    # The outlet starts bus_rollup.
    seal = BusRotateOperator(task_id="seal", outlets=[sealed_files()])
    request >> answer >> seal
