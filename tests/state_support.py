"""A daily product and what is made from it, for the tests of their state."""

import shlex
from datetime import date
from pathlib import Path

import pytest
from support import file

import dataraft_core as dr
from dataraft_core.cli.main import main

LAKE = "lake"
CONTRACT = dr.Contract({"day": "date", "id": "int64", "kg": dr.Column("int64", min=0)})
DAILY = dr.Daily("day", start="2026-05-01")
BY_DAY = "SELECT day, sum(kg)::BIGINT AS kg FROM input GROUP BY day"


def may(day):
    return date(2026, 5, day)


def sales_with(**options):
    defaults = {"contract": CONTRACT, "partition_by": DAILY, "outputs": dr.Lake(LAKE)}
    return dr.Product("sales", "in/sales_{business_date}.csv", **{**defaults, **options})


def made_from(source, id="totals", transform=BY_DAY, **options):
    return dr.Product(id, source, transform=transform, **{"partition_by": DAILY, "outputs": dr.Lake(LAKE), **options})


def mart_of(source, id="mart", **options):
    return made_from(source, id, partition_by=None, **options)


def drop(day, *weights):
    rows = (f"{may(day)},{day * 10 + number},{kg}" for number, kg in enumerate(weights))
    return file(f"in/sales_{may(day)}.csv", "day,id,kg", *rows)


def deliver(sales, day, *weights, **options):
    drop(day, *weights)
    return dr.run(sales, business_date=may(day), stop_on_failure=False, **options)


def waive(sales, day, *weights):
    digest = deliver(sales, day, *weights).digest
    return deliver(sales, day, *weights, waiver=dr.Waiver(["min:kg"], digest=digest, by="team:ops", reason="A return"))


def build(product, *days):
    return [dr.run(product, business_date=day and may(day), upstream=False) for day in days or [None]]


def problems(*products, **options):
    """Each problem's kind, product and day of the month."""
    found = dr.status(list(products), **options).problems
    return sorted(((each.kind, each.product, each.business_date and each.business_date.day) for each in found), key=str)


def weights(product):
    rows = dr.Lake(LAKE).release(product.id).collect().to_pylist()
    return {row["day"].day: row["kg"] for row in rows}


def stamps():
    """What tells whether any file has been written."""
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}


def command(line, project="project.py"):
    """Run a command as `status` names it, and return its exit code."""
    with pytest.raises(SystemExit) as ended:
        main([*shlex.split(line)[1:], "-f", project])
    return ended.value.code
