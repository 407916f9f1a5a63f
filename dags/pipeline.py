"""The two DAGs: one closes each day, and the other then makes the reports.

An asset event only wakes the rollup, which asks the bus what is pending. A lost, late or repeated
run therefore changes no report.
"""

import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import pendulum
from airflow.sdk import (
    DAG,
    Asset,
    AssetTriggeredTimetable,
    Context,
    CronDataIntervalTimetable,
    Param,
)

from bus_core import days
from bus_core.reports.bodies import REPORT_NAME
from bus_core.times import SECOND

from .hook import DEFAULT_CONNECTION, BusHook
from .operators import BusRollupOperator, BusRotateOperator

_CLOCK_SKEW = 300
# A run that waits to retry holds up the next one, so the pauses stay short.
_BACKOFF = {
    "retry_delay": timedelta(seconds=20),
    "retry_exponential_backoff": 2,
    "max_retry_delay": timedelta(minutes=5),
}


def sealed_files(name: str = "bus") -> Asset:
    return Asset(f"{name}_sealed_files", group="bus")


def reports(name: str = "bus") -> Asset:
    return Asset(f"{name}_reports", group="bus")


def _optional(description: str, **schema: Any) -> Param:
    return Param(None, description, type=["null", "string"], **schema)


class _CloseDay(BusRotateOperator):
    """What it seals depends on how the run began."""

    def __init__(self, *, zone: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.zone = zone

    def execute(self, context: Context) -> dict[str, Any]:
        run, remake = context["dag_run"], {}
        if run.run_type in ("scheduled", "backfill") and run.data_interval_start:
            # Airflow's `ds` is the UTC date, which is the day before east of Greenwich.
            day = run.data_interval_start.astimezone(days.parse_zone(self.zone)).date()
            if run.run_type == "backfill":
                self.day = day.isoformat()
                remake = {"remake": self.day}
            else:
                self.day = "finished"
                self._wait_for_the_end_of(day)
        else:
            self.day = context["params"]["day"]
        sealed = super().execute(context)
        context["outlet_events"][self.outlets[0]].extra = sealed | remake
        return sealed

    def _wait_for_the_end_of(self, day: date) -> None:
        """Airflow's clock may be ahead of the bus's, and the day would stay open until tomorrow."""
        with BusHook(self.conn_id).get_conn() as bus:
            status = bus.status()
        left = (status.next_rotation - status.time) / SECOND
        if status.day <= day and left <= _CLOCK_SKEW:
            time.sleep(left + 1)
        elif status.timezone != self.zone:
            self.log.warning(
                "The bus's days end at midnight in %s, but this DAG runs at midnight in %s, so "
                "reports come late. Set BUS_TIMEZONE or BUS_UTC_OFFSET in Airflow's environment.",
                status.timezone,
                self.zone,
            )


class _RollUp(BusRollupOperator):
    """Takes its arguments from the run's parameters, or from the days of a backfill."""

    def execute(self, context: Context) -> None:
        params = context["params"]
        self.report, self.force = params["report"], params["force"]
        self.first_day, self.last_day = params["from"], params["until"]
        events = context["triggering_asset_events"][self.inlets[0]]
        if remake := [str(event.extra["remake"]) for event in events if "remake" in event.extra]:
            self.first_day, self.last_day = min(remake), max(remake)
            super().execute(context)
            self.first_day = self.last_day = None
        super().execute(context)


def rotate_dag(zone: tzinfo, *, name: str = "bus", conn_id: str = DEFAULT_CONNECTION) -> DAG:
    """`zone` is where the bus's days begin."""
    # These are the only kinds of zone that Airflow can serialize.
    timezone = (
        pendulum.Timezone(zone.key)
        if isinstance(zone, ZoneInfo)
        else pendulum.FixedTimezone((zone.utcoffset(None) or timedelta()) // timedelta(seconds=1))
    )
    with DAG(
        f"{name}_rotate",
        description="Seals the files of each day that is over. Trigger it to close the day so far.",
        schedule=CronDataIntervalTimetable("0 0 * * *", timezone),
        start_date=datetime(2020, 1, 1, tzinfo=UTC),
        catchup=False,
        max_active_runs=1,
        default_args=_BACKOFF | {"retries": 12},
        params={
            "day": _optional(
                "Seal up to this day, like 2027-01-01, or `finished` for every day that is over. "
                "Leave it empty to seal everything so far.",
                pattern=r"^(finished|\d{4}-\d\d-\d\d)$",
            )
        },
        tags={"bus"},
    ) as dag:
        _CloseDay(
            task_id="rotate",
            zone=days.zone_name(zone),
            conn_id=conn_id,
            outlets=[sealed_files(name)],
        )
    return dag


def rollup_dag(*, name: str = "bus", conn_id: str = DEFAULT_CONNECTION) -> DAG:
    with DAG(
        f"{name}_rollup",
        description="Makes every pending report from the sealed files, in one Spark application.",
        schedule=AssetTriggeredTimetable(sealed_files(name), batch_asset_events=True),
        catchup=False,
        max_active_runs=1,
        default_args=_BACKOFF | {"retries": 3},
        params={
            "report": _optional("Only this report.", pattern=REPORT_NAME),
            "from": _optional("The first day to make again.", format="date"),
            "until": _optional("The last day to make again.", format="date"),
            "force": Param(False, "Let a partial report replace a complete one.", type="boolean"),
        },
        tags={"bus"},
    ) as dag:
        _RollUp(
            task_id="rollup", conn_id=conn_id, inlets=[sealed_files(name)], outlets=[reports(name)]
        )
    return dag
