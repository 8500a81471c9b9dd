"""`rewrite` takes out of the files of version 0.3.0 what they should not hold, and changes nothing else."""

import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from byte_search import files_with, found_by_readers
from formats import stored_0_3_0 as stored
from support import Killed, files_here, table

import dataraft_core as dr
from dataraft_core.storage.blob import Blob

LAKE = dr.Lake("lake")
PRIVATE = ("inbox", "rejects")


@pytest.fixture(autouse=True)
def unpacked(own_folder):
    with tarfile.open(stored.ARCHIVE) as archive:
        archive.extractall(filter="data")


def contents():
    return {name: Path(name).read_bytes() for name in files_here() if not name.endswith(".lock")}


def test_a_preview_names_the_files_and_changes_none():
    before = contents()
    preview = dr.rewrite(stored.people())
    assert sorted(str(Path(name).relative_to(Path.cwd())) for name in preview.files) == files_with(
        stored.QUARANTINED, *PRIVATE
    )
    assert preview.files and contents() == before


def test_a_quarantined_value_goes_from_a_pinned_release_and_a_partners_file():
    rows = LAKE.release("people").collect()
    digests = LAKE.release("people").digests()
    assert dr.rewrite(stored.people(), apply=True).left == []
    assert files_with(stored.QUARANTINED, *PRIVATE) == []
    assert LAKE.release("people").collect() == dr.Rds("people_for_r").release("people").collect() == rows
    assert pq.read_table("partner/people.parquet") == rows
    assert found_by_readers("lake/products/people", "age", 30)[0] == rows["age"].to_pylist().count(30)
    assert LAKE.verify().ok
    assert LAKE.release("people").damage(digests) == []
    assert dr.rewrite(stored.people()).files == {}


def test_a_senders_note_and_false_maximum_go():
    assert found_by_readers("lake/products/readings", "n", 777_777) != (1, 1, 1)
    dr.rewrite(stored.readings(), apply=True)
    assert found_by_readers("lake/products/readings", "n", 777_777) == (1, 1, 1)
    assert files_with(stored.SENDERS_NOTE, *PRIVATE) == []
    assert LAKE.verify().ok


def test_a_deleted_value_goes_and_changes_go_on():
    product = stored.members()
    dr.retry_ports(product, dr.unfinished_runs(product)[0]["run_id"])
    dr.clean(product, keep=1, apply=True)
    assert [name for name in files_with(stored.DELETED) if name.startswith("lake")]
    dr.rewrite(product, apply=True)
    assert [name for name in files_with(stored.DELETED) if name.startswith("lake")] == []
    assert dr.run(product, table(id=["m0001"], at=[9], name=["New"], op=["U"])).changes.updated == 1
    assert (LAKE.release("members").rows, LAKE.verify().ok) == (4999, True)


@pytest.mark.parametrize("subject", [stored.parcels, stored.closing, stored.journal])
def test_files_that_say_only_their_rows_are_left_alone(subject):
    before = contents()
    outcome = dr.rewrite(subject(), apply=True)
    assert (outcome.files, outcome.left, contents() == before) == ({}, [], True)


def test_a_damaged_file_gets_no_new_digest():
    [path] = Path("lake/products/people").glob("*.parquet")
    path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2", 1))
    outcome = dr.rewrite(stored.people(), apply=True)
    assert outcome.left == [f"{path.absolute()} has changed since it was published."]
    assert not LAKE.verify("people").ok


def test_an_amended_file_that_changes_again_is_damaged():
    dr.rewrite(stored.people(), apply=True)
    [path] = Path("lake/products/people").glob("*.parquet")
    path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2", 1))
    assert not LAKE.verify("people").ok


def test_after_a_kill_the_lake_is_whole_and_another_call_finishes(monkeypatch):
    def die(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Blob, "copy_to", die)
        dr.rewrite(stored.people(), apply=True)
    assert LAKE.verify().ok
    dr.rewrite(stored.people(), apply=True)
    assert (files_with(stored.QUARANTINED, *PRIVATE), LAKE.verify().ok) == ([], True)


def test_each_date_of_a_port_is_rewritten():
    Path("days").mkdir()
    for day in ("2026-05-04", "2026-05-05"):
        names = pa.DictionaryArray.from_arrays([0], ["Name", "Left out"])
        pq.write_table(table(name=names), f"days/{day}.parquet", store_schema=False)
    product = dr.Product("days", partition_by=dr.Daily("day"), outputs="days/{business_date}.parquet")
    assert len(dr.rewrite(product, apply=True).files) == 2
    assert files_with("Left out") == []
