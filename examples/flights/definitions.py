"""The Dagster code location that `workspace.yaml` loads."""

import dataraft_dagster as drd

from .products import HOME, airports, analytics, cancellations, carrier_delays, flights, mean_delay

dbt = drd.DbtBinding(analytics, {"raw.flights": flights})

defs = drd.build_definitions(
    [airports, flights, carrier_delays],
    dbt=dbt,
    metrics=[mean_delay, cancellations],
    resource=drd.DataRaftResource(workdir=str(HOME / ".dataraft"), evidence=str(HOME / "runs")),
    sensors=[drd.delivery_sensor(flights)],
)
