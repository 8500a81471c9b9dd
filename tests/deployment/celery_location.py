"""Products on the Celery executor, and a script that runs them on worker `a` and retries them on worker `b`."""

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


def source():
    note("reads")
    return pa.table({"kg": [1, 2]})


class OnlyFromB:
    def write(self, delivery, context):
        if os.environ["WORKER"] != "b":
            raise ConnectionError
        note("writes")


def everything(queue):
    base = dr.Product("base", source, outputs={"lake": "lake", "picky": OnlyFromB()})
    total = dr.Product("total", base, transform="SELECT sum(kg)::INT AS kg FROM input")
    heavy = dr.Product("heavy", base, rules={"heavy": "kg > 9"})
    products = [base, total, heavy, dr.Product("after", heavy)]
    return dg.Definitions(
        assets=[drd.build_product_assets(product, op_tags={"dagster-celery/queue": queue}) for product in products],
        jobs=[dg.define_asset_job("everything")],
        resources={"dataraft": drd.DataRaftResource()},
        executor=celery_executor.configured(dict.fromkeys(["broker", "backend"], os.environ["REDIS_URL"])),
    ).resolve_job_def("everything")


def on_worker(queue):
    here = str(Path(__file__).parent)
    return dg.build_reconstructable_job("celery_location", "everything", (queue,), reconstructor_working_directory=here)


if __name__ == "__main__":
    with dg.DagsterInstance.get() as instance:
        first = dg.execute_job(on_worker("a"), instance)
        retry = dg.ReexecutionOptions.from_failure(first.run_id, instance)
        dg.execute_job(on_worker("b"), instance, reexecution_options=retry)
