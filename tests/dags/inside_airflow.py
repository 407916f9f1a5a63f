"""Functions that test_own_airflow.py calls in a process of its own, set up as an Airflow."""

import sys
from datetime import timedelta
from itertools import islice
from types import SimpleNamespace

import pendulum
from airflow.dag_processing.bundles.manager import DagBundlesManager
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import Connection
from airflow.serialization.serialized_objects import DagSerialization
from bus_core.dags import hook, operators, pipeline, sensor

from bus_core.days import parse_zone


def parse_bundle():
    """The DAGs, the import errors, and the sockets that parsing used."""
    sockets = []
    watched = ("socket.connect", "socket.getaddrinfo", "socket.sendto")
    sys.addaudithook(lambda event, _: event in watched and sockets.append(event))
    bag = DagBag(DagBundlesManager().get_bundle("bus").path)
    retries = {dag.dag_id: min(task.retries for task in dag.tasks) for dag in bag.dags.values()}
    return retries, bag.import_errors, sockets


def ticks(zone, count):
    """When the scheduler runs the DAG from 2025 on, in seconds."""
    dag = DagSerialization.from_dict(
        DagSerialization.to_dict(pipeline.rotate_dag(parse_zone(zone)))
    )
    first = pendulum.datetime(2025, 1, 1)
    runs = dag.iter_dagrun_infos_between(first, first + timedelta(days=2 * count))
    return [int(run.run_after.timestamp()) for run in islice(runs, count)]


def url_of(connection):
    if isinstance(connection, str):
        return hook.url_of(Connection.from_uri(connection, "bus"))
    return hook.url_of(Connection(conn_id="bus", conn_type="http", **connection))


def publish(topic, **task):
    ti = {"dag_id": "d", "run_id": "r", "task_id": "t", "map_index": -1, "max_tries": 1} | task
    operator = operators.BusPublishOperator(task_id="t", topic=topic, payload="hello")
    return operator.execute({"ti": SimpleNamespace(**ti)})


def sense(**arguments):
    made = sensor.BusMessageSensor(task_id="t", deferrable=False, poke_interval=0.1, **arguments)
    return made.execute({})
