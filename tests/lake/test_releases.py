import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import deltalake
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Breakable, Recorder, failures, file, table

import dataraft_core as dr

WEEKLY = dr.Contract({"week": "string", "id": "int64"}, key="id", version="1")


def by_deltalake(release, **options):
    return deltalake.DeltaTable(release.uri, version=release.version, **options).to_pyarrow_dataset().to_table()


def test_every_type_reads_back_through_deltalake_alone(lake):
    moment = datetime(2026, 10, 25, 0, 30, 0, 1)
    values = {
        **dict.fromkeys(("int8", "int16", "int32", "int64", "float32", "float64"), 1),
        "string": "a",
        "bool": True,
        "binary": b"\xff",
        "date": moment.date(),
        "timestamp": moment,
        "timestamptz": moment.replace(tzinfo=UTC),
        "decimal(9,2)": Decimal("4.50"),
        "decimal(38,0)": Decimal(10**37),
        "list<int64>": [1, None],
        "struct<a: string>": {"a": "b"},
    }
    contract = dr.Contract({f"c{n}": dr.Column(kind, required=False) for n, kind in enumerate(values)})
    data = pa.table([[value, None] for value in values.values()], schema=contract.schema)
    release = dr.run(dr.Product("p", data, contract=contract, outputs=lake)).release
    assert release.collect() == data
    assert by_deltalake(release).to_pylist() == data.to_pylist()


@pytest.mark.parametrize("write", [pq.write_table, lambda data, path: pl.from_arrow(data).write_parquet(path)])
def test_a_conforming_parquet_file_is_not_encoded_again(lake, write):
    write(table(id=[1], week=["w1"]), "in.parquet")
    release = dr.run(dr.Product("p", "in.parquet", contract=WEEKLY, outputs=lake)).release
    sent, published = (pq.read_metadata(path) for path in ("in.parquet", Path(release.uri, *release.files())))
    assert published.row_group(0).column(0).encodings == sent.row_group(0).column(0).encodings
    assert by_deltalake(release).to_pylist() == [{"week": "w1", "id": 1}]


def test_many_tiny_files_are_published_as_one(lake):
    Path("in").mkdir()
    for number in range(20):
        pq.write_table(table(id=[number], week=["w1"]), f"in/{number:02}.parquet")
    release = dr.run(dr.Product("p", "in", contract=WEEKLY, outputs=lake)).release
    assert (len(release.files()), release.collect()["id"].to_pylist()) == (1, list(range(20)))


@pytest.mark.parametrize("small", [1 << 20, 0])
def test_a_source_that_changes_during_the_gate_is_published_as_it_was_checked(lake, monkeypatch, small):
    monkeypatch.setattr("dataraft_core.storage.blob.SMALL", small)
    pq.write_table(table(kg=[1]), "in.parquet")
    rules = {"swap": lambda rows: pq.write_table(table(kg=[-1]), "in.parquet") is None, "sign": "kg > 0"}
    assert dr.run(dr.Product("p", "in.parquet", rules=rules, outputs=lake)).release.collect() == table(kg=[1])


@pytest.mark.parametrize(
    "weeks", [("w1", "w2"), ("a/b c%20'", "../x=1"), (1, 2), (date(2026, 1, 1), date(2026, 1, 2)), (False, True)]
)
def test_only_the_delivered_partitions_are_replaced(lake, weeks):
    product, (one, two) = dr.Product("p", partition_by="week", outputs=lake), weeks
    runs = [
        dr.run(product, table(week=[week] * len(kg), kg=kg)) for week, kg in ((one, [5, 6]), (two, [7]), (one, [1]))
    ]
    assert sorted(lake.release("p").collect()["kg"].to_pylist()) == [1, 7]
    assert sorted(by_deltalake(lake.release("p")).to_pylist(), key=str) == sorted(
        runs[2].release.collect().to_pylist(), key=str
    )
    assert sum(lake.release("p", runs[1].release.id).collect()["kg"].to_pylist()) == 18
    assert [release.rows for release in lake.releases("p")] == [2, 3, 2]


def test_a_daily_delivery_holds_only_its_date_and_may_empty_it(lake):
    contract = dr.Contract({"day": "date", "kg": "int64"})
    product = dr.Product("p", contract=contract, partition_by=dr.Daily("day"), rules={"r": "kg > 0"}, outputs=lake)
    full, empty = file("full.csv", "day,kg", "2026-05-03,1"), file("empty.csv", "day,kg")
    dr.run(product, full, business_date="2026-05-03")
    assert failures(dr.check(product, full, business_date="2026-05-04")) == {"partition": 1}
    assert failures(dr.check(product, empty, business_date="2026-05-03")) == {"nonempty": 1}
    lenient = product.replace(contract=contract.replace(allow_empty=True, version="2"))
    release = dr.run(lenient, empty, business_date="2026-05-03").release
    assert (release.rows, release.collect().schema, by_deltalake(release).num_rows) == (0, contract.schema, 0)


@pytest.mark.parametrize(
    ("kind", "ids"),
    [
        ("int64", [1, 5, 9]),
        ("string", ["a", "m" * 300, "z"]),
        ("float64", [1.0, 5.0, 9.0]),
        ("timestamptz", [datetime(2026, 1, 1, 0, 0, 0, n, UTC) for n in (1, 5, 9)]),
        ("timestamp", [datetime(2026, 1, 1, 0, 0, 0, n) for n in (1, 5, 9)]),
    ],
)
def test_keys_stay_unique_across_partitions(lake, kind, ids):
    product = dr.Product(
        "p", contract=dr.Contract({"week": "string", "id": kind}, key="id"), partition_by="week", outputs=lake
    )
    dr.run(product, table(week=["w1", "w1"], id=[ids[0], ids[2]]))
    with pytest.raises(dr.ContractError, match="other partitions") as caught:
        dr.run(product, table(week=["w2", "w2"], id=ids[1:]))
    assert caught.value.result.failing_rows("unique_key")["id"].to_pylist() == ids[2:]
    assert (len(lake.releases("p")), dr.unfinished_runs(product)) == (1, [])
    release = dr.run(product, table(week=["w1", "w2"], id=ids[1:])).release
    assert sorted(by_deltalake(release)["id"].to_pylist()) == ids[1:]


@pytest.mark.parametrize("ids", [[1, 2], [datetime(2026, 1, day, tzinfo=UTC) for day in (1, 2)]])
def test_a_partition_whose_keys_cannot_clash_is_not_read(lake, ids):
    contract = dr.Contract({"week": "string", "id": pa.array(ids).type}, key="id")
    product = dr.Product("p", contract=contract, partition_by="week", outputs=lake)
    first = dr.run(product, table(week=["w1"], id=ids[:1])).release
    Path(first.uri, first.files()[0]).unlink()
    assert dr.run(product, table(week=["w2"], id=ids[1:])).release.rows == 2


def test_a_contract_changes_only_with_its_version_and_old_partitions_read_new_columns_as_null(lake):
    product = dr.Product("p", contract=WEEKLY, partition_by="week", outputs=lake)
    first = dr.run(product, table(week=["w1"], id=[1])).release
    wider = WEEKLY.replace(columns={**WEEKLY.columns, "at": dr.Column("timestamp", required=False)})
    data = table(week=["w2"], id=[2], at=[datetime(2026, 1, 1)])
    required = WEEKLY.replace(columns={**WEEKLY.columns, "at": "timestamp"}, version="2")
    retyped = wider.replace(columns={**wider.columns, "id": "int32"}, version="2")
    for contract, message in (
        (wider, "new version"),
        (None, "without one"),
        (required, "required"),
        (retyped, "was int64"),
    ):
        with pytest.raises(dr.LakeError, match=message):
            dr.run(product.replace(contract=contract), data)
    assert dr.unfinished_runs(product) == []
    release = dr.run(product.replace(contract=wider.replace(version="2")), data).release
    assert release.collect()["at"].to_pylist() == [None, datetime(2026, 1, 1)]
    assert by_deltalake(release).sort_by("id").to_pylist() == release.collect().to_pylist()
    assert first.collect().column_names == ["week", "id"]


def test_categoricals_of_different_days_make_one_string_column(lake):
    product = dr.Product("p", partition_by="n", outputs=lake)
    for n, state in enumerate(["new", "paid"]):
        dr.run(product, pd.DataFrame({"n": [n], "state": pd.Categorical([state])}))
    assert lake.release("p").collect()["state"] == pa.chunked_array([["new", "paid"]])


def test_a_table_that_others_made_or_changed_is_left_alone(lake):
    deltalake.write_deltalake(f"{lake.uri}/products/theirs", table(kg=[1]))
    with pytest.raises(dr.LakeError, match="did not create"):
        dr.run(dr.Product("theirs", table(kg=[2]), outputs=lake))
    product = dr.Product("p", table(kg=[2]), outputs=lake)
    release = dr.run(product).release
    deltalake.write_deltalake(release.uri, table(kg=[-1]), mode="append")
    assert (lake.release("p").collect(), lake.verify("p").ok) == (table(kg=[2]), False)
    with pytest.raises(dr.LakeError, match="Another program"):
        dr.run(product)
    deltalake.DeltaTable(release.uri).restore(release.version)
    assert dr.run(product).status == "published"


def test_diff(lake):
    contract = dr.Contract({"id": "int64", "kg": dr.Column("int64", required=False)}, key="id")
    product = dr.Product("p", contract=contract, outputs=lake)
    deliveries = table(id=[1, 2, 3], kg=[5, None, 7]), table(id=[2, 3, 4], kg=[None, 8, 1])
    diff = lake.diff(*(dr.run(product, data).release for data in deliveries))
    assert (diff.added, diff.removed, diff.changed, diff.unchanged, diff.columns) == (1, 1, 1, 1, {"kg": 1})
    assert diff.collect().to_pylist()[1] == {"_change": "changed", "id": 3, "kg": 8, "_before": {"id": 3, "kg": 7}}
    keyless = lake.diff(*(dr.run(dr.Product("q", data, outputs=lake)).release for data in deliveries))
    assert (keyless.added, keyless.removed, keyless.changed, keyless.unchanged) == (2, 2, 0, 1)


def test_a_moved_lake_works_and_one_changed_byte_is_found(lake):
    product = dr.Product("p", table(kg=[1]), outputs=lake)
    first = dr.run(product).release
    shutil.move(lake.uri, "moved")
    moved = dr.Lake("moved")
    dr.run(product.replace(outputs=moved))
    assert (moved.release("p", first.id).collect(), moved.verify().ok, moved.verify().releases) == (
        table(kg=[1]),
        True,
        2,
    )
    path = Path("moved/products/p", moved.release("p", first.id).files()[0])
    path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2", 1))
    assert moved.verify().findings == [f"{path.resolve()} has changed since it was published."]


def test_rollback_is_a_new_release_of_the_named_dates_with_their_waivers(lake):
    product = dr.Product(
        "p", partition_by=dr.Daily("day"), rules={"r": "kg > 0"}, outputs={"lake": lake, "copy": "{business_date}.csv"}
    )

    def publish(day, kg):
        options = {"data": table(day=[day], kg=[kg]), "business_date": day}
        waiver = dr.Waiver("r", dr.check(product, **options).digest, "team:ops", "real")
        return dr.run(product, waiver=waiver, **options).release

    _, old, _, _ = (
        publish("2026-05-01", -1),
        publish("2026-05-02", 2),
        publish("2026-05-01", 3),
        publish("2026-05-02", 4),
    )
    why = {"by": "team:ops", "reason": "withdrawn"}
    with pytest.raises(dr.DefinitionError, match="name the partitions"):
        dr.rollback(product, to=old, **why)
    result = dr.rollback(product, to=old, partitions=["2026-05-01"], **why)
    assert (result.release.collect()["kg"].to_pylist(), result.checks["r"].status) == ([-1, 4], "waived")
    assert (len(lake.releases("p")), result.release.provenance["rollback"]) == (5, {"to": old.id, **why})
    assert Path("2026-05-01.csv").read_text() == "day,kg\n2026-05-01,-1\n"
    with pytest.raises(dr.DefinitionError, match="could not take any back"):
        dr.rollback(product.replace(outputs={"lake": lake, "feed": Recorder()}), old, partitions="2026-05-01", **why)


def test_clean_previews_first_and_keeps_what_is_needed(lake):
    product = dr.Product("p", outputs=lake)
    old, pinned, held = (dr.run(product, table(kg=[kg])).release for kg in (1, 2, 3))
    stuck = product.replace(outputs={"lake": lake, "copy": Breakable(dr.Csv("out.csv"))})
    unfinished = dr.run(stuck, table(kg=[4]), stop_on_failure=False)
    current = dr.run(product, table(kg=[5])).release
    pinned.pin("audit")
    with held.pinned("build"):
        assert lake.clean(keep=1).releases == [f"p/{old.id}"]
        assert (lake.clean(keep=1, older_than=timedelta(days=1)).releases, old.collect()) == ([], table(kg=[1]))
        assert len(lake.clean(keep=1, apply=True).files) == 1
    assert lake.releases("p") == [pinned, held, unfinished.release, current]
    with pytest.raises(dr.LakeError, match="removed by clean"):
        old.collect()
    dr.abandon(stuck, unfinished)
    lake.clean(keep=1, apply=True)
    assert (lake.releases("p"), lake.verify().ok) == ([pinned, current], True)


def test_clean_spares_the_files_of_a_running_writer(lake, monkeypatch):
    product, commit = dr.Product("p", outputs=lake), deltalake.DeltaTable.create_write_transaction
    dr.run(product, table(kg=[1]))

    def clean_first(*args, **options):
        lake.clean(keep=1, apply=True)
        commit(*args, **options)

    monkeypatch.setattr(deltalake.DeltaTable, "create_write_transaction", clean_first)
    assert dr.run(product, table(kg=[2])).release.collect() == table(kg=[2])


def test_lake_workdir_evidence_and_files_on_s3(bucket, s3_server, monkeypatch):
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    lake, copy = dr.Lake(f"{bucket}/lake", storage_options=s3_server), Breakable(dr.Csv(f"{bucket}/out/all.csv.gz"))
    execution = dr.ExecutionConfig(workdir=f"{bucket}/work")
    product = dr.Product("p", contract=WEEKLY, outputs={"lake": lake, "copy": copy}, execution=execution)
    first = dr.run(product, table(week=["w1"], id=[1]), evidence=f"{bucket}/runs", stop_on_failure=False)
    copy.broken = False
    assert dr.retry_ports(product, first.run_id, evidence=f"{bucket}/runs").status == "published"
    second = dr.run(product.replace(outputs=lake), f"{bucket}/out/*.csv.gz").release
    assert second.collect() == first.release.collect()
    assert by_deltalake(second, storage_options={**s3_server, "AWS_ALLOW_HTTP": "true"}).num_rows == 1
    assert (lake.clean(keep=1, apply=True).releases, lake.verify().ok) == ([f"p/{first.release.id}"], True)
    assert (dr.list_runs(f"{bucket}/runs")[0]["status"], list(Path().iterdir())) == ("published", [])
