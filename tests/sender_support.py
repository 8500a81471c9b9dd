"""A product with many senders, and their files."""

from datetime import date

import deltalake
from support import file

import dataraft_core as dr

CONTRACT = dr.Contract({"id": "int64", "day": "date", "shop": "string", "kg": dr.Column("int64", min=0)}, key="id")
SOURCE = "in/{shop}/tx_{business_date}.csv"


def may(day):
    return date(2026, 5, day)


def tx(values=("a", "b"), period=None, each=None, **options):
    partition_by = [period or dr.Daily("day", start="2026-05-01"), dr.Each("shop", values, **each or {})]
    return dr.Product(
        "tx", SOURCE, **{"contract": CONTRACT, "partition_by": partition_by, "outputs": "lake", **options}
    )


def drop(shop, day, *ids, kg=1):
    """Write a sender's file of a day in May 2026. It has no column for the sender."""
    return file(f"in/{shop}/tx_{may(day)}.csv", "id,day,kg", *(f"{id},{may(day)},{kg}" for id in ids))


def send(product, shop, day, *ids, kg=1, **options):
    drop(shop, day, *ids, kg=kg)
    return dr.run(product, business_date=may(day), partition=shop, stop_on_failure=False, **options)


def triples(rows):
    """Rows as `(shop, day of the month, id)`."""
    return sorted((row["shop"], int(str(row["day"])[8:10]), row["id"]) for row in rows.to_pylist())


def in_lake(product="tx", lake="lake"):
    """What another reader finds."""
    return triples(deltalake.DeltaTable(f"{lake}/products/{product}").to_pyarrow_table(engine="datafusion"))


def in_port(port):
    return triples(dr.check(dr.Product("copy", port)).collect())
