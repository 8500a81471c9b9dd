"""A dbt project of 63 models on 21 sources, built in Dagster by DataRaft and by dagster-dbt."""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

import dataraft_core as dr
from benchmarks.workloads import DATA

SOURCES, ROWS, REPEATS = 21, 100_000, 3
QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}


def write_project(folder):
    """Each source has a view, a cleaned table, and a mart that joins it with the next. Each table has two tests."""
    (folder / "models").mkdir(parents=True)
    (folder / "dbt_project.yml").write_text("{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false}}")
    profile = f"{{type: duckdb, path: '{folder}/peer.duckdb', threads: {os.cpu_count()}}}"
    (folder / "profiles.yml").write_text(f"shop: {{target: prod, outputs: {{prod: {profile}}}}}")
    tables = ", ".join(f"{{name: t{number}}}" for number in range(SOURCES))
    schema = [f"sources: [{{name: raw, tables: [{tables}]}}]", "models:"]
    as_table = "{{ config(materialized='table') }}"
    for number in range(SOURCES):
        own, other = f"{{{{ ref('clean_{number}') }}}}", f"{{{{ ref('clean_{(number + 1) % SOURCES}') }}}}"
        models = {
            f"staged_{number}": f"select * from {{{{ source('raw', 't{number}') }}}}",
            f"clean_{number}": f"{as_table} select * from {{{{ ref('staged_{number}') }}}} where kg > 0",
            f"mart_{number}": f"{as_table} select a.shop as id, sum(a.kg + b.kg) as kg "
            f"from {own} a join {other} b using (id) group by 1",
        }
        for name, sql in models.items():
            (folder / f"models/{name}.sql").write_text(sql)
        for name in list(models)[1:]:
            schema.append(f"  - {{name: {name}, columns: [{{name: id, data_tests: [unique, not_null]}}]}}")
    (folder / "models/schema.yml").write_text("\n".join(schema))


def rows(seed):
    random = np.random.default_rng(seed)
    return pa.table({"id": np.arange(ROWS), "shop": random.integers(0, 50, ROWS), "kg": random.integers(0, 99, ROWS)})


def peer_job(folder):
    """dagster-dbt in its fastest form: the manifest is ready, and the sources are tables in its database."""
    import dagster as dg
    from dagster_dbt import DbtCliResource, dbt_assets

    with duckdb.connect(folder / "peer.duckdb") as connection:
        connection.execute("CREATE SCHEMA raw")
        for number in range(SOURCES):
            connection.from_arrow(rows(number)).create(f"raw.t{number}")
    resource = DbtCliResource(folder, dbt_executable=str(Path(sys.executable).with_name("dbt")))
    resource.cli(["parse"], target_path=Path("target")).wait()

    @dbt_assets(manifest=folder / "target/manifest.json")
    def models(context, dbt: DbtCliResource):
        yield from dbt.cli(["build"], context=context).stream()

    return dg.Definitions([models], resources={"dbt": resource}).resolve_implicit_global_asset_job_def()


def builds():
    import dagster as dg

    import dataraft_dagster as drd

    os.environ["DO_NOT_TRACK"] = "1"
    with tempfile.TemporaryDirectory(dir=DATA) as room, contextlib.chdir(room), contextlib.redirect_stdout(sys.stderr):
        folder, lake = Path("shop").absolute(), dr.Lake("lake")
        write_project(folder)
        products = {f"raw.t{number}": dr.Product(f"t{number}", outputs=lake) for number in range(SOURCES)}
        for number, product in enumerate(products.values()):
            dr.run(product, rows(number))
        binding = drd.DbtBinding(dr.DbtProject(folder, "ours.duckdb"), products)
        ours, peer = drd.build_definitions([], dbt=binding).resolve_job_def("analytics"), peer_job(folder)
        instances = {job.name: dg.DagsterInstance.ephemeral() for job in (ours, peer)}

        def seconds(job, **config):
            ops = {"ops": {"dbt_shop": {"config": config}}} if config else {}
            started = time.perf_counter()
            job.execute_in_process(QUIET | ops, instance=instances[job.name])
            return time.perf_counter() - started

        found = []
        for repeat in range(REPEATS):
            theirs, whole = seconds(peer), seconds(ours, changed_only=False)
            dr.run(products["raw.t0"], rows(100 + repeat))
            found.append((theirs, whole, seconds(ours), seconds(ours)))
    theirs, whole, changed, idle = map(statistics.median, zip(*found, strict=True))
    return (
        f"dagster-dbt's build takes {theirs:.1f} s. Ours takes {whole:.1f} s for all models ({theirs / whole:.2f}x), "
        f"{changed:.1f} s after one source has changed ({theirs / changed:.1f}x), and {idle:.1f} s with no change"
    )
