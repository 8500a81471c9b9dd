"""Pulls a PostgreSQL table every five minutes, and reads it in full each night to find the rows that were deleted.

export SHOP_DATABASE=postgresql://user:password@localhost/shop
psql "$SHOP_DATABASE" -f examples/changes/shop.sql
dagster dev -h 127.0.0.1 -m examples.changes.database_pull
"""

import os

import dagster as dg

import dataraft_core as dr
import dataraft_dagster as drd

orders = dr.Product(
    "orders",
    dr.Database(os.environ["SHOP_DATABASE"], table="orders"),
    contract=dr.Contract(
        {
            "id": "int64",
            "status": dr.Column("string", allowed=["new", "paid", "shipped"]),
            "total": dr.Column("decimal(9,2)", min=0),
            "updated_at": "timestamptz",
        },
        key="id",
    ),
    # Unless the role may see open transactions, the lag must be longer than the shop's longest one.
    changes=dr.Changes(order_by="updated_at", lag="10 minutes"),
    outputs={"lake": dr.Lake("lake"), "warehouse": dr.Database("duckdb:///warehouse.duckdb", table="orders")},
)

running = dg.DefaultScheduleStatus.RUNNING
defs = drd.build_definitions(
    [orders],
    schedules=[
        drd.product_schedule(orders, "*/5 * * * *", default_status=running),
        drd.product_schedule(orders, "2 3 * * *", full=True, default_status=running),
    ],
)
