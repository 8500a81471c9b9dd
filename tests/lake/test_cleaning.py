"""Cleaning leaves no byte of deleted rows, and nothing that a kill left, but all that is still needed."""

import os
import time
from datetime import timedelta
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from support import Breakable, Killed, files_here, table

import dataraft_core as dr
from dataraft_core.api.hosted import keep_private
from dataraft_core.lake.transaction import Attempt
from dataraft_core.storage import disk

PEOPLE = dr.Contract({"week": "int64", "email": "string", "age": "int64"}, key="email", version="1")


def holders(text):
    """The files here that hold a text, also if they are compressed."""

    def content(name):
        return str(pq.read_table(name).to_pylist()) if name.endswith(".parquet") else Path(name).read_text("latin-1")

    return [name for name in files_here() if text in content(name)]


def test_two_releases_can_have_a_pin_of_the_same_name(lake):
    product = dr.Product("p", outputs=lake)
    first, second, current = (dr.run(product, table(kg=[kg])).release for kg in (1, 2, 3))
    first.pin("audit")
    second.pin("audit")
    lake.clean(keep=1, apply=True)
    assert lake.releases("p") == [first, second, current]
    second.unpin("audit")
    lake.clean(keep=1, apply=True)
    assert lake.releases("p") == [first, current]


@pytest.mark.parametrize("workdir", [None, "elsewhere"])
def test_no_byte_of_deleted_rows_is_left_in_the_lake_or_the_workdir(lake, workdir, monkeypatch):
    monkeypatch.setattr("dataraft_core.lake.table.CHECKPOINT_INTERVAL", 1)
    product = dr.Product(
        "p",
        contract=PEOPLE,
        rules={"adult": dr.Rule("age >= 18", action="quarantine", threshold=0.9)},
        partition_by="week",
        outputs=lake,
        execution=dr.ExecutionConfig(workdir=workdir),
    )
    dr.run(product, table(week=[1, 1], email=["ann@gone.org", "kid@gone.org"], age=[30, 9]))
    stays = dr.run(product, table(week=[2, 2], email=["bob@here.org", "kid@here.org"], age=[30, 9]))
    assert not dr.run(product, table(week=[1, 1], email=["ann@gone.org"] * 2, age=[30] * 2), stop_on_failure=False).ok
    time.sleep(0.02)
    dr.run(product, table(week=[1], email=["cy@here.org"], age=[30]))
    latest = dr.run(product, table(week=[3], email=["di@here.org"], age=["old"]), stop_on_failure=False)

    before = files_here()
    assert lake.clean(keep=1, older_than=timedelta(days=1)).files == []
    preview = lake.clean(keep=1)
    assert set(before) <= set(files_here())
    assert lake.clean(keep=1, apply=True).files == preview.files
    assert holders("gone.org") == []
    assert Path(stays.reject_file).exists()
    assert Path(latest.reject_file).exists()
    assert dr.run(product, table(week=[3], email=["bob@here.org"], age=[30]), stop_on_failure=False).status == "blocked"


def test_a_copy_of_a_lake_leaves_the_originals_workdir_alone(lake):
    product = dr.Product("p", rules={"r": "kg > 0"}, outputs=lake, execution=dr.ExecutionConfig(workdir="work"))
    blocked = dr.run(product, table(kg=[-1]), stop_on_failure=False)
    dr.run(product, table(kg=[1]))
    Path("lake").rename("copy")
    dr.Lake("copy").clean(keep=1, apply=True)
    assert Path(blocked.reject_file).exists()


def test_a_product_with_no_lake_keeps_its_newest_reject_files():
    product = dr.Product("p", rules={"r": "kg > 0"}, outputs="out.csv")
    rejects = [dr.run(product, table(kg=[-1]), stop_on_failure=False).reject_file for _ in range(3)]
    for age, path in enumerate(reversed(rejects)):
        os.utime(path, (time.time() - age,) * 2)
    assert dr.clean(product, keep=2, apply=True).files == rejects[:1]


def test_a_release_that_a_port_is_owed_stays_and_so_does_a_draft_in_use(lake):
    port = Breakable(dr.Csv("out.csv"))
    product = dr.Product("p", outputs={"lake": lake, "copy": port})
    waiting = dr.run(product, table(kg=[3]), stop_on_failure=False)
    dr.run(product.replace(outputs=lake), table(kg=[4]))
    with disk.draft(Path("lake/products/p"), private=False) as draft:
        assert dr.clean(product, keep=1, apply=True).pinned == {f"p/{waiting.release.id}": ["the port copy"]}
        assert draft.exists()
    port.broken = False
    assert dr.retry_ports(product, waiting.run_id).ok
    assert lake.clean(keep=1).releases == [f"p/{waiting.release.id}"]


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_the_files_of_a_running_writer_stay_and_those_of_a_killed_one_go(place, request, monkeypatch):
    lake = dr.Lake("lake")
    if place == "s3":
        lake = dr.Lake(
            f"{request.getfixturevalue('bucket')}/lake", storage_options=request.getfixturevalue("s3_server")
        )
    product, commit = dr.Product("p", outputs=lake), Attempt.commit
    dr.run(product, table(kg=[1]))

    def clean_first(*arguments, **contents):
        assert lake.clean(keep=1, apply=True).files == []
        return commit(*arguments, **contents)

    def die(*arguments, **contents):
        raise Killed

    monkeypatch.setattr(Attempt, "commit", clean_first)
    assert dr.run(product, table(kg=[2])).release.collect() == table(kg=[2])
    monkeypatch.setattr(Attempt, "commit", die)
    with pytest.raises(Killed):
        dr.run(product, table(kg=[3]))
    if place == "s3":
        assert lake.clean(apply=True).files == []
        monkeypatch.setattr("dataraft_core.lake.writers.LEFT_AFTER", -5)
    assert len(lake.clean(apply=True).files) == 1
    assert lake.verify().ok


def test_checkpoints_grow_with_the_releases_once_they_are_cleaned(lake, monkeypatch):
    monkeypatch.setattr("dataraft_core.lake.table.CHECKPOINT_INTERVAL", 3)
    product = dr.Product("p", partition_by="week", outputs=lake)
    releases = [dr.run(product, table(week=[week])).release for week in range(40)]
    lake.clean(keep=1000, apply=True)
    rows = [pq.read_metadata(path).num_rows for path in Path("lake").rglob("*.checkpoint.parquet")]
    assert sum(rows) < 3.1 * max(rows)
    for release in releases[::7]:
        assert lake.release("p", release.id).collect().num_rows == release.version
        assert len(DeltaTable(release.uri, release.version).file_uris()) == release.version
        assert sorted(pl.read_delta(release.uri, version=release.version)["week"]) == list(range(release.version))
    last = max(Path("lake").rglob("*.checkpoint.parquet"))
    listed = duckdb.read_parquet(str(last)).filter('"add" IS NOT NULL').select('"add".path').fetchall()
    weeks = duckdb.read_parquet([str(last.parents[1] / path) for (path,) in listed]).select("week").fetchall()
    assert sorted(weeks) == [(week,) for week in range(int(last.name[:20]))]


@pytest.mark.parametrize(
    ("old", "new"),
    [("int32", "int64"), ("float32", "float64"), ("decimal(9,2)", "decimal(12,4)"), ("int32", "decimal(12,2)")],
)
def test_widening_keeps_each_partitions_values_and_origin_through_a_cleaning(lake, old, new):
    def product(kind, version):
        contract = dr.Contract({"day": "date", "x": kind}, key="x", version=version)
        return dr.Product("p", contract=contract, partition_by=dr.Daily("day"), outputs=lake)

    def publish(product, day, x):
        return dr.run(product, table(day=[day], x=[x]), business_date=day).release

    first = publish(product(old, "1"), "2026-05-01", 1)
    publish(product(old, "1"), "2026-05-02", 2)
    wide = product(new, "2")
    publish(wide, "2026-05-02", 3)
    with pytest.raises(dr.ContractError):
        publish(wide, "2026-05-03", 1)
    assert first.collect().schema == product(old, "1").contract.schema
    lake.clean(keep=1, apply=True)

    release = lake.release("p")
    assert release.collect()["x"].to_pylist() == [1, 3]
    assert release.origin("2026-05-01").id == first.id
    assert release.damage() == []
    assert lake.verify().ok
    assert sorted(DeltaTable(release.uri).to_pyarrow_dataset().to_table()["x"].to_pylist()) == [1, 3]
    kinds = {pq.read_schema(Path(release.uri, name)).field("x").type for name in release.files()}
    assert kinds == {wide.contract.schema.field("x").type}


def test_a_partition_column_can_be_widened(lake):
    product = dr.Product("p", partition_by="week", outputs=lake)
    dr.run(product, table(week=pa.array([1], pa.int8()), kg=[1]))
    release = dr.run(product, table(week=[1000], kg=[2])).release
    assert DeltaTable(release.uri).to_pyarrow_dataset().to_table().sort_by("week") == table(week=[1, 1000], kg=[1, 2])


def test_what_belongs_to_another_lake_or_product_stays(lake):
    product = dr.Product("p", rules={"sign": dr.Rule("kg > 0", action="quarantine", threshold=0.5)}, outputs=lake)
    real = dr.run(product, table(kg=[1, -1])).reject_file
    others, own = (Path(keep_private("A traceback", id, None)) for id in ("other", "p"))
    trial = dr.run(product, table(kg=[2, -2]), lake="trial").reject_file
    dr.run(product, table(kg=[3]), lake="trial")
    dr.Lake("trial").clean(keep=1, apply=True)
    assert Path(real).exists()
    assert others.exists()
    assert not Path(trial).exists()
    assert not own.exists()


@pytest.mark.parametrize(("name", "finding"), [("run.json", "then delete"), ("0.parquet", "has lost its rows")])
def test_verify_names_an_unfinished_run_that_is_damaged(lake, name, finding):
    product = dr.Product("p", table(kg=[1]), outputs=Breakable(lake))
    dr.run(product.replace(outputs=lake))
    dr.run(product, stop_on_failure=False)
    assert lake.verify().ok
    path = next(Path("lake").rglob(name))
    path.unlink()
    if name == "run.json":
        path.write_text("{")
    assert finding in lake.verify().findings[0]
