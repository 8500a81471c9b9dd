"""The products and metrics. All data lives in the folder FLIGHTS_HOME, by default `.demo` in the repository."""

import os
from datetime import date, timedelta
from pathlib import Path

import dataraft_core as dr

HERE = Path(__file__).resolve().parent
HOME = Path(os.environ.get("FLIGHTS_HOME", HERE.parent.parent / ".demo")).resolve()
NEW_YORK = "America/New_York"

# The demo dates the flights of 2013 whole weeks later, so that they are recent and keep their weekdays.
WEEKS_FILE = HOME / "weeks_shifted.txt"
WEEKS = int(WEEKS_FILE.read_text()) if WEEKS_FILE.exists() else 0
SHIFT = timedelta(weeks=WEEKS)
MOVED = f" These are the flights of 2013, dated {WEEKS} weeks later." if WEEKS else ""
# With recent dates, the partner's later deadline shows an on-time day at whatever hour the demo is run.
PARTNER_SLA = dr.SLA("18:00", timezone=NEW_YORK, days_after=2) if WEEKS else None

lake = dr.Lake(HOME / "lake")
execution = dr.ExecutionConfig(workdir=HOME / ".dataraft")

airports = dr.Product(
    "airports",
    source=dr.Csv(HOME / "inbox/airports.csv", null=["NA"]),
    contract=dr.Contract(
        {
            "faa": dr.Column("string", pattern="[A-Z0-9]{3}", description="The FAA's airport code"),
            "name": "string",
            "lat": dr.Column("float64", min=-90, max=90),
            "lon": dr.Column("float64", min=-180, max=180),
            "alt": dr.Column("int32", description="Altitude in feet"),
            "tz": "int8",
            "dst": dr.Column("string", allowed=["A", "N", "U"]),
            "tzone": dr.Column("string", required=False),
        },
        key=["faa"],
        version="1.0",
    ),
    outputs=lake,
    execution=execution,
    owner="team:flight_data",
    description="US airports.",
)

flights = dr.Product(
    "flights",
    source=dr.Csv(HOME / "inbox/flights_{business_date}.csv", null=["NA"]),
    contract=dr.Contract(
        {
            "flight_date": dr.Column("date", description="The scheduled date of departure"),
            "year": "int16",
            "month": dr.Column("int8", min=1, max=12),
            "day": dr.Column("int8", min=1, max=31),
            "dep_time": dr.Column("int32", required=False, description="Local time as HHMM; null if cancelled"),
            "sched_dep_time": "int32",
            "dep_delay": dr.Column("int32", required=False, description="Minutes"),
            "arr_time": dr.Column("int32", required=False),
            "sched_arr_time": "int32",
            "arr_delay": dr.Column("int32", required=False, description="Minutes"),
            "carrier": dr.Column("string", pattern="[A-Z0-9]{2}"),
            "flight": "int32",
            "tailnum": dr.Column("string", required=False),
            "origin": dr.Column("string", allowed=["EWR", "JFK", "LGA"]),
            "dest": "string",
            "air_time": dr.Column("int32", required=False, description="Minutes"),
            "distance": dr.Column("int32", min=1, description="Miles"),
            "hour": "int8",
            "minute": "int8",
            "time_hour": dr.Column("timestamptz", description="The scheduled hour of departure"),
        },
        key=["carrier", "flight", "time_hour"],
        version="1.0",
    ),
    rules={
        "goes_somewhere": "dest <> origin",
        "mostly_departed": dr.Rule("dep_time IS NOT NULL", threshold=0.2),
        "known_dest": dr.Reference("dest", to=airports, on="faa", action="warn"),
    },
    partition_by=dr.Daily("flight_date", date(2013, 1, 1) + SHIFT, date(2013, 12, 31) + SHIFT, timezone=NEW_YORK),
    outputs={
        "lake": dr.Output(lake, sla=dr.SLA("08:00", timezone=NEW_YORK, days_after=1)),
        "warehouse": dr.Database(f"duckdb:///{HOME}/warehouse.duckdb", table="flights"),
        "partner": dr.Output(dr.Csv(HOME / "outbox/flights_{business_date}.csv"), sla=PARTNER_SLA),
    },
    execution=execution,
    owner="team:flight_data",
    description=f"Every departure from New York's three airports, one vendor file a day.{MOVED}",
)

analytics = dr.DbtProject(HERE / "analytics", database=HOME / "analytics.duckdb")

carrier_delays = dr.Product(
    "carrier_delays",
    source=analytics.model("daily_delays"),
    contract=dr.Contract(
        {
            "flight_date": "date",
            "carrier": "string",
            "flights": dr.Column("int64", min=1),
            "arrivals": dr.Column("int64", min=0),
            "mean_arr_delay": dr.Column("float64", required=False, description="Minutes"),
        },
        key=["flight_date", "carrier"],
        version="1.0",
    ),
    rules={"arrivals_departed": "arrivals <= flights"},
    outputs=lake,
    execution=execution,
    owner="team:analytics",
    description="Daily delays by carrier.",
)

flow = {"product": flights, "dimensions": ["carrier", "origin"], "time": "flight_date", "kind": "flow"}
mean_delay = dr.Metric("mean_delay", "avg(arr_delay)", approved_by="team:analytics", **flow)
cancellations = dr.Metric("cancellations", "count(*) - count(dep_time)", approved_by="team:analytics", **flow)
