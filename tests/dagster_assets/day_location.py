"""A code location for the copy of the example in the working directory. A step's process can load it too."""

import multiprocessing
import os
import runpy
import signal
from types import SimpleNamespace

import dagster as dg
from dagster_support import Location

import dataraft_dagster as drd
from dataraft_core.commit.follower import Follower


def load(instance=None, on_alert=None):
    day = SimpleNamespace(**runpy.run_path("products.py"))
    location = Location(
        [day.carrier_delays],
        instance,
        dbt=drd.DbtBinding(day.analytics, {"raw.flights": day.flights}),
        metrics=[day.mean_delay],
        assets=[drd.build_report_assets("2013-q1", day.mean_delay, between=("2013-01-01", "2013-03-31"))],
        sensors=[drd.delivery_sensor(day.flights, quiet_seconds=0)],
        on_alert=on_alert,
        retry_policy=dg.RetryPolicy(1),
    )
    return location, day.flights


def delivery_job():
    """In a process of its own, the step is killed as soon as the warehouse has committed."""
    if multiprocessing.parent_process():
        Follower.save = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    flights = runpy.run_path("products.py")["flights"]
    defs = drd.build_definitions(flights, sensors=[drd.delivery_sensor(flights)])
    return defs.resolve_job_def("flights_deliveries_job")
