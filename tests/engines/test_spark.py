"""The Spark engine, on a local cluster whose executors are processes of their own."""

import os
import random
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pairs import Story
from support import failures, file, program

import dataraft_core as dr

pytestmark = pytest.mark.slow

SPARK = dr.ExecutionConfig(engine="spark")
CONTRACT = dr.Contract(
    {
        "id": dr.Column("int32", min=0),
        "at": "timestamptz",
        "code": dr.Column("string", pattern="[A-C]", required=False),
        "price": dr.Column("decimal(9,2)"),
        "kg": dr.Column("float64", required=False, unique=True),
    },
    key=["id", "at"],
)
RULES = {
    "cheap": dr.Rule("price < 95", action="quarantine", threshold=0.5),
    "known": dr.Reference("code", to=pa.table({"code": ["A", "B"]}), action="warn"),
}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    program("java")
    from pyspark.sql import SparkSession

    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1",
        PYSPARK_PYTHON=sys.executable,
        SPARK_WORKER_DIR=str(tmp_path_factory.mktemp("spark")),
    )
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    yield session
    session.stop()


def parcels(dirty):
    chance = random.Random(7)
    rows = [
        {
            "id": chance.choice([n, n, 1, -1, 2**40]) if dirty else n,
            "at": datetime(2026, 10, 25, tzinfo=UTC) + timedelta(microseconds=n % 2),
            "code": chance.choice(["A", "B", "C", None, "x" if dirty else "A"]),
            "price": Decimal(chance.randrange(10_000)) / 100,
            "kg": chance.choice([0.0, -0.0, float("nan"), n + 0.5]) if dirty else n / 2,
        }
        for n in range(200)
    ]
    return pa.Table.from_pylist(rows)


def as_files(data):
    os.mkdir("parcels")  # noqa: PTH102
    for number in range(2):
        pq.write_table(data.slice(number * 100, 100), f"parcels/{number}.parquet")
    return "parcels"


def test_spark_gives_the_local_engines_verdicts_and_publishes_the_same_rows(spark, lake):
    product = dr.Product("p", as_files(parcels(dirty=True)), contract=CONTRACT, rules=RULES | {"odd": "absent"})
    local, spread = dr.check(product), dr.check(product, execution=SPARK)
    assert {"type:id", "min:id", "pattern:code", "unique_key", "unique:kg", "cheap", "known"} <= set(failures(local))
    assert (spread.engine, spread.checks, spread.digest) == ("spark", local.checks, local.digest)
    assert spread.failing_rows()["_row"] == local.failing_rows()["_row"]

    product, clean = product.replace(rules=RULES, outputs=lake), parcels(dirty=False)
    published = dr.run(product, spark.createDataFrame(clean), execution=SPARK, evidence="runs")
    assert published.release.collect() == dr.check(product, clean).collect()
    assert published.release.provenance["contract"]["fingerprint"] == CONTRACT.fingerprint
    assert (dr.read_run("runs", published.run_id)["engine"], lake.verify().ok) == ("spark", True)
    with pytest.raises(dr.DefinitionError, match="never collected"):
        dr.run(product, spark.createDataFrame(clean))


def test_spark_judges_the_history_as_the_local_engine_does(spark, lake):
    product = dr.Product("p", rules={"usual": dr.History("block")}, outputs=lake)
    for number in range(8):
        dr.run(product, pa.table({"kg": [number + n / 7 for n in range(100, 200)]}))
    heavy = as_files(pa.table({"kg": [100.0 * n for n in range(100, 200)]}))
    spread = dr.check(product, heavy, execution=SPARK)
    assert (spread.status, spread.checks) == ("blocked", dr.check(product, heavy).checks)


def on_spark(features, ports):
    def as_file(rows):
        pq.write_table(pa.Table.from_pylist(rows), "parcels.parquet")
        return "parcels.parquet"

    return Story(features, ports, as_file, execution=SPARK)


def test_all_features_that_spark_has_work_together(spark):
    on_spark(["periods", "view", "history", "waiver", "quarantine", "rollback"], {"copy": dr.Lake("copy")}).play()


@pytest.mark.parametrize("feature", ["changes", "bundle"])
def test_the_others_are_refused(feature):
    with pytest.raises(dr.DefinitionError, match="Spark"):
        on_spark([feature], {}).play()
    assert not Path("lake").exists()


def test_a_step_that_cannot_be_distributed_is_refused_by_name():
    rules = {"enough": "count(*) > 9", "custom": len}
    product = dr.Product("p", file("in.csv", "a"), transform="FROM input", rules=rules, outputs={"partner": "out.csv"})
    with pytest.raises(dr.DefinitionError) as caught:
        dr.run(product, execution=SPARK)
    named = [problem.partition(": ")[2].split(",")[0].rstrip(".") for problem in caught.value.problems]
    assert named == ["its transform", "the source input", "the rule enough", "the rule custom", "the port partner"]
