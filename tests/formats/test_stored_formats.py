"""What a released DataRaft stored still opens. Each folder here was written once, and is never regenerated."""

import shutil
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from support import table

import dataraft_core as dr

CONTRACT = dr.Contract({"day": "date", "id": "int64", "kg": "int64"}, key="id", version="1")


def parcels(copy="copies/{business_date}.csv"):
    return dr.Product(
        "parcels",
        contract=CONTRACT,
        rules={"light": "kg < 50"},
        partition_by=dr.Daily("day"),
        outputs={"lake": dr.Output("lake", sla=dr.SLA("08:00")), "copy": copy},
        execution=dr.ExecutionConfig(workdir="work"),
    )


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format_*")), ids=lambda folder: folder.name)
def stored(request):
    """4 May is published and reported. 5 May was waived, and is in the lake but not yet in its copy."""
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return dr.Lake("lake")


def test_releases_reports_and_evidence_open(stored):
    first, second = stored.releases("parcels")
    assert (first.collect()["kg"].to_pylist(), second.collect()["kg"].to_pylist()) == ([5, 7], [5, 7, 70])
    assert second.provenance["waivers"][0]["reason"] == "A piano"
    assert (stored.verify().ok, dr.verify_report(stored, "may").figures[0].recomputed.value) == (True, 12)
    assert [run["status"] for run in dr.list_runs("runs")] == ["published", "error"]
    assert dr.sla_status(parcels(), "2026-05-04")["lake"].status == "late"


def test_an_unfinished_run_resumes_and_publishing_goes_on(stored):
    (waiting,) = dr.unfinished_runs(parcels())
    dr.retry_ports(parcels(), waiting["run_id"])
    assert duckdb.sql("SELECT kg FROM 'copies/2026-05-05.csv'").fetchall() == [(70,)]
    dr.run(parcels(), table(day=["2026-05-04"], id=[1], kg=[6]), business_date="2026-05-04")
    stored.clean(keep=1, apply=True)
    assert [release.rows for release in stored.releases("parcels")] == [2, 2]


def test_its_pins_hold_and_can_be_removed(stored):
    first, waiting = stored.releases("parcels")
    dr.run(parcels(), table(day=["2026-05-04"], id=[1], kg=[6]), business_date="2026-05-04", lake=stored)
    assert stored.clean(keep=1, apply=True).releases == []
    waiting.unpin(f"report-may-{first.id}")
    assert stored.clean(keep=1).releases == []
    first.unpin(f"report-may-{first.id}")
    dr.abandon(parcels(), waiting.run_id)
    assert stored.clean(keep=1).releases == [f"parcels/{first.id}", f"parcels/{waiting.id}"]


def test_its_keys_stay_unique_and_leave_the_log_with_their_rows(stored):
    def entries():
        return "".join(path.read_text() for path in Path("lake").rglob("_delta_log/*.json"))

    clash = dr.run(
        parcels(), table(day=["2026-05-06"], id=[3], kg=[1]), business_date="2026-05-06", stop_on_failure=False
    )
    assert clash.checks["unique_key"].failed == 1
    (waiting,) = dr.unfinished_runs(parcels())
    dr.retry_ports(parcels(), waiting["run_id"])
    DeltaTable("lake/products/parcels").create_checkpoint()
    dr.run(parcels(), table(day=["2026-05-05"], id=[4], kg=[1]), business_date="2026-05-05")
    stored.clean(keep=1, apply=True)
    assert r"{\"id\": 3}" not in entries()
    for checkpoint in Path("lake").rglob("*.checkpoint.parquet"):
        assert '"id": 3' not in str(pq.read_table(checkpoint).to_pylist())
    assert stored.verify().ok
    assert sorted(DeltaTable("lake/products/parcels").to_pyarrow_dataset().to_table()["id"].to_pylist()) == [1, 2, 4]


def test_a_file_port_that_it_wrote_keeps_its_place_in_the_order(stored):
    (waiting,) = dr.unfinished_runs(parcels())
    dr.run(parcels(), table(day=["2026-05-05"], id=[4], kg=[1]), business_date="2026-05-05")
    assert dr.retry_ports(parcels(), waiting["run_id"]).ports["copy"].status == "superseded"
    assert duckdb.sql("SELECT id FROM 'copies/2026-05-05.csv'").fetchall() == [(4,)]


def test_a_file_that_is_read_without_options_keeps_its_digest():
    """Waivers and unfinished runs name it."""
    Path("a.csv").write_text("id,v\n1,a\n")
    assert dr.check(dr.Product("p", "a.csv")).digest.startswith("bb9332b6")


@pytest.mark.parametrize("stored", [Path(__file__).with_name("format_1")], indirect=True, ids=["format_1"])
def test_an_upsert_that_format_1_let_a_later_one_pass_does_not_undo_it(stored):
    port = dr.Database("sqlite:///copy.db", table="parcels", mode="upsert")
    dr.run(
        parcels().replace(outputs=port, execution=None),
        table(day=["2026-05-05"], id=[3], kg=[7]),
        business_date="2026-05-05",
    )
    head = Path("lake/products/parcels/_dataraft/ledger/port-copy/heads/2026-05-05.json")
    head.write_text('{"format": 1, "sequence": 1798902420461910999}')
    assert dr.retry_ports(parcels(port), stored.release("parcels").run_id).ports["copy"].status == "superseded"
    assert dr.check(dr.Product("p", port)).collect()["kg"].to_pylist() == [7]


def test_its_state_is_known_before_and_after_the_next_commit(stored):
    mart = dr.Product("mart", parcels(), transform="SELECT sum(kg)::BIGINT AS kg FROM input", outputs=stored)
    dr.run(mart, upstream=False)
    [problem] = dr.status(parcels(), business_date="2026-05-05").problems
    assert (problem.kind, problem.port) == ("behind", "copy")
    assert [each.kind for each in dr.log(stored, "parcels")][:3] == ["delivery", "delivery", "waiver"]
    dr.run(parcels(), table(day=["2026-05-04"], id=[1], kg=[6]), business_date="2026-05-04")
    assert [each.kind for each in dr.status(mart).problems] == ["stale"]
    [rebuilt] = dr.sync(mart)
    assert (rebuilt.collect()["kg"].to_pylist(), rebuilt.release.waivers[0]["reason"]) == ([76], "A piano")
