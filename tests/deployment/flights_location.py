"""The example's products, with quick sensors and a plain consumer."""

import dagster as dg
import pandas as pd

import dataraft_dagster as drd
from examples.flights.products import HOME, flights

QUICK = {"minimum_interval_seconds": 1, "default_status": dg.DefaultSensorStatus.RUNNING}


@dg.asset
def departures(flights: pd.DataFrame) -> dg.MaterializeResult:
    return dg.MaterializeResult(metadata={"rows": len(flights)})


defs = drd.build_definitions(
    [flights],
    resource=drd.DataRaftResource(workdir=str(HOME / ".dataraft")),
    assets=[departures],
    sensors=[
        drd.delivery_sensor(flights, quiet_seconds=1, **QUICK),
        drd.release_sensor(flights, dg.AssetSelection.assets(departures), **QUICK),
    ],
    executor=dg.in_process_executor,
)
