"""A daily product with a second port, its totals, and a product with many senders."""

from datetime import date, timedelta

import dataraft_core as dr
import dataraft_dagster as drd

DAY = date.today() - timedelta(3)
daily = dr.Daily("day", start=DAY, end=DAY)
ports = {"lake": dr.Lake("lake"), "partner": "out/sales.{business_date}.csv"}
sales = dr.Product("sales", "in.csv", rules={"sign": "kg > 0"}, partition_by=daily, outputs=ports, owner="team:sales")
query = "SELECT day, sum(kg)::BIGINT AS kg FROM input GROUP BY day"
totals = dr.Product("totals", sales, transform=query, partition_by=daily, outputs=dr.Lake("lake"))
tx = dr.Product(
    "tx",
    "tx/{shop}.{business_date}.csv",
    rules={"sign": "kg > 0"},
    partition_by=[daily, dr.Each("shop", ["a", "b", "c"])],
)
watch = drd.status_sensor([tx], patience_seconds=0, name="watch", minimum_interval_seconds=5)
defs = drd.build_definitions([totals, tx], sensors=[watch])
