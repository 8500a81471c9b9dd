"""What a released DataRaft stored still opens. Each folder here was written once, and is never regenerated."""

import shutil
from pathlib import Path

import duckdb
import pytest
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
