"""An Airflow DAG that runs when orders arrive, and publishes their total."""

from datetime import UTC, datetime

from airflow.sdk import AssetTriggeredTimetable, dag, task
from bus_core.dags.hook import triggering_messages
from bus_core.dags.operators import BusPublishOperator
from bus_core.dags.trigger import bus_asset

orders = bus_asset("new_orders", "orders.*", interval=3)


@dag(
    schedule=AssetTriggeredTimetable(orders, batch_asset_events=True),
    catchup=True,  # Also take what arrived while the DAG was paused.
    start_date=datetime(2020, 1, 1, tzinfo=UTC),
    max_active_runs=1,
)
def total_new_orders():
    @task
    def add_up(**context):
        amounts = [message.data["amount"] for message in triggering_messages(context)]
        return {"orders": len(amounts), "amount": sum(amounts)}

    BusPublishOperator(task_id="announce", topic="totals.orders", payload=add_up())


total_new_orders()
