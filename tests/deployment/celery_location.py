"""Products on the Celery executor. One port refuses the worker that tried it first, which the test then stops."""

import os
from pathlib import Path

import dagster as dg
import pyarrow as pa
from dagster_celery import celery_executor

import dataraft_core as dr
import dataraft_dagster as drd


def note(name):
    with Path(name).open("a") as notes:
        notes.write(os.environ["WORKER"])
    return Path(name).read_text()


def source():
    note("reads")
    return pa.table({"kg": [1, 2]})


class Picky:
    def write(self, delivery, context):
        if note("attempts")[0] == os.environ["WORKER"]:
            raise ConnectionError
        note("writes")


base = dr.Product("base", source, outputs={"lake": "lake", "picky": Picky()})
heavy = dr.Product("heavy", base, rules={"heavy": "kg > 9"})
products = [dr.Product("total", base, transform="SELECT sum(kg)::INT AS kg FROM input"), dr.Product("after", heavy)]

redis = os.environ["REDIS_URL"]
executor = celery_executor.configured({"broker": redis, "backend": redis})
defs = dg.Definitions.merge(
    drd.build_definitions(products, retry_policy=dg.RetryPolicy(10, delay=2), executor=executor),
    dg.Definitions(jobs=[dg.define_asset_job("everything")]),
)
