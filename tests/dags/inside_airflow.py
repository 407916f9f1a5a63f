"""Functions that test_own_airflow.py calls in a process of its own, set up as an Airflow."""

import asyncio
import sys
from collections import defaultdict
from contextlib import aclosing, suppress
from datetime import timedelta
from itertools import islice
from types import SimpleNamespace
from unittest import mock

import pendulum
from airflow.dag_processing.bundles.manager import DagBundlesManager
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import Connection
from airflow.serialization.serialized_objects import DagSerialization
from airflow.triggers.shared_stream import AdvanceItem, AdvanceOutcome
from bus_core.dags import hook, operators, pipeline, sensor, trigger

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


def scheduled_rotation(url, zone):
    """The pauses of a run for the present day, as when Airflow's clock is ahead of the bus's."""
    task = pipeline.rotate_dag(parse_zone(zone), conn_id="early").get_task("rotate")
    run = SimpleNamespace(run_type="scheduled", data_interval_start=pendulum.now())
    context = {"dag_run": run, "outlet_events": defaultdict(SimpleNamespace)}
    with (
        mock.patch.dict("os.environ", AIRFLOW_CONN_EARLY=url),
        mock.patch.object(pipeline, "time") as clock,
    ):
        task.execute(context)
    return [call.args[0] for call in clock.sleep.call_args_list]


def watch(url, saved, *, stored=True, **options):
    """Starts an asset's trigger from a saved position, and takes one event.

    Returns the texts that a run would get, and the position that is then saved.
    """
    state = mock.AsyncMock(**{"aget.return_value": saved})
    (watcher,) = trigger.bus_asset("a", "watched.*", conn_id="watched", **options).watchers

    async def one_event():
        producer = watcher.trigger.create_shared_stream_producer(watcher.trigger.serialize()[1])
        async with aclosing(producer.open_stream()) as stream:
            span, position = await anext(stream)
        with suppress(RuntimeError):
            await producer.advance([AdvanceItem(position, AdvanceOutcome(stored, not stored))])
        return SimpleNamespace(extra={"payload": {"bus": span}})

    with (
        mock.patch.dict("os.environ", AIRFLOW_CONN_WATCHED=url),
        mock.patch.object(trigger, "AssetStateStoreAccessor", return_value=state),
    ):
        context = {"triggering_asset_events": {"a": [asyncio.run(one_event())]}}
        texts = [message.text for message in hook.triggering_messages(context)]
    return texts, state.aset.call_args.args[1] if state.aset.called else saved
