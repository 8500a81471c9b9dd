import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from byte_search import files_with
from support import file, files_here

import dataraft_core as dr


@pytest.fixture
def history(dataraft, deliver):
    """1 May, 2 May, then 1 May restated."""
    for day, weights in ((1, (1, 2)), (2, (3,)), (1, (1, 77, 5))):
        deliver(day, *weights)
        assert dataraft(f"run -d 2026-05-0{day}").code == 0
    return dr.Lake("lake").releases("sales")


def test_releases_and_diff(dataraft, history):
    assert [release["rows"] for release in dataraft("releases --json").json["releases"]] == [2, 3, 4]
    assert "The newest 1 of 3" in dataraft("releases sales --last 1").out
    answer = dataraft("diff")
    assert "1 added, 0 removed, 1 changed, 2 unchanged Changed in kg (1)" in answer.words
    assert "changed day=2026-05-01, id=1 kg: 2 -> 77" in answer.words
    found = dataraft(f"diff sales {history[0].version} {history[1].id} --json").json
    assert (found["added"], found["changed"]) == (1, 0)
    assert "0 added, 0 removed, 0 changed" in dataraft(f"diff sales {history[2].id}").out
    assert dataraft("diff sales 99").code == 5


def test_rollback_reaches_every_port_and_no_other_date(dataraft, history):
    command = f"rollback sales --to {history[0].version} --by team:ops --reason withdrawn"
    assert dataraft(command).code == 2
    assert dataraft(f"{command} --date 2026-05-01").code == 0
    assert dr.Lake("lake").release("sales").collect()["kg"].to_pylist() == [1, 2, 3]
    assert "77" not in Path("outbox/sales_2026-05-01.csv").read_text()
    assert f"rolled back to {history[0].id} by team:ops: withdrawn" in dataraft("releases").out


def test_diff_by_another_key(dataraft, history):
    found = dataraft("diff --key kg --json").json
    assert (found["added"], found["removed"], found["changed"]) == (2, 1, 0)
    assert dataraft("diff --key weight").code == 2


def test_rollback_of_a_partition_that_is_no_date(dataraft):
    file("dataraft.yaml", "products: {stock: {source: a.csv, partition_by: week, outputs: lake}}")
    for kg in (1, 2):
        file("a.csv", "week,kg", f"7,{kg}", f"8,{kg}")
        dataraft("run")
    command = "rollback --to 1 --by team:ops --reason recount"
    assert "with --date or --partition" in dataraft(command).err
    assert dataraft(f"{command} --partition 9").code == 5
    assert dataraft(f"{command} --partition 7").code == 0
    assert dr.Lake("lake").release("stock").collect().sort_by("week")["kg"].to_pylist() == [1, 2]


def test_contract_diff_with_an_earlier_release(dataraft):
    file("a.csv", "n", "1")
    for version, kind in ((1, "int32"), (2, "int64")):
        file(
            "dataraft.yaml",
            f"products: {{p: {{source: a.csv, contract: {{version: {version}, columns: {{n: {kind}}}}}}}}}",
        )
        assert dataraft("run").code == 0
    assert [dataraft(f"contract diff --release {number}").code for number in (1, 2, 3)] == [6, 0, 5]


def test_a_project_on_s3(dataraft, bucket, s3_server, monkeypatch):
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    file(
        "dataraft.yaml",
        f"workdir: {bucket}/work",
        f"evidence: {bucket}/runs",
        f"products: {{p: {{source: a.csv, outputs: {{lake: '{bucket}/lake', copy: '{bucket}/p.csv'}}}}}}",
        "metrics: {total: {expression: sum(n), product: p, approved_by: team:ops}}",
    )
    for n in "123":
        file("a.csv", "n", n)
        assert dataraft("run").code == 0
    for command in ("status", "diff", "report freeze first total --release 1", "clean --keep 1 --apply"):
        assert dataraft(command).code == 0
    Path("dataraft.yaml").unlink()
    assert dataraft(f"releases --lake {bucket}/lake --json").json["total"] == 2
    assert "total 1 1 3" in dataraft(f"report verify first --lake {bucket}/lake").words
    assert (dataraft(f"verify --lake {bucket}/lake").code, files_here()) == (0, ["a.csv"])


def test_clean_previews_and_leaves_other_projects_alone(dataraft, history, lake):
    for value in (1, 2):
        dr.publish(dr.Product("other", pa.table({"x": [value]})), lake)
    dr.freeze_report(lake, "may", dr.measure(dr.load_project().metrics["weight"], history[0]))
    answer = dataraft("clean --keep 1")
    assert f"sales/{history[1].id} would go sales/{history[0].id} stays report-may" in answer.words
    assert len(lake.releases("sales")) == 3
    assert dataraft("clean --keep 1 --older-than 1 --apply --json").json["releases"] == []
    assert dataraft("clean --keep 1 --apply").code == 0
    assert (len(lake.releases("sales")), len(lake.releases("other"))) == (2, 2)


def test_an_auditor_needs_only_a_copy_of_the_lake(dataraft, history, lake, monkeypatch):
    dr.freeze_report(lake, "may", dr.measure(dr.load_project().metrics["weight"], history[1]))
    assert dataraft("report verify may").code == 0
    shutil.copytree("lake", "audit/copy")
    shutil.rmtree("lake"), monkeypatch.chdir("audit")
    assert dataraft("verify").code == 2
    assert "weight 6 6 86" in dataraft("report verify may --lake copy").words
    for command in ("verify", "verify sales", "releases", "diff sales", "clean"):
        assert dataraft(f"{command} --lake copy").code == 0
    assert "It has: may" in dataraft("report verify june --lake copy").err
    assert dataraft("verify --lake absent").code == dataraft("releases --lake absent").code == 1

    part = Path("copy/products/sales", next(iter(history[0].provenance["files"])))
    content = bytearray(part.read_bytes())
    content[10] ^= 1
    part.write_bytes(content)
    for command in ("verify", "report verify may"):
        answer = dataraft(f"{command} --lake copy --json")
        assert (answer.code, answer.json["ok"]) == (6, False)
        assert "has changed since it was published" in answer.json["findings"][0]


@pytest.mark.parametrize("command", ["releases", "diff", "verify", "contract diff"])
def test_before_the_first_release(dataraft, deliver, command):
    answer = dataraft(command)
    assert (answer.code, answer.err.startswith("Error: ")) == (5, True)


def test_clean_names_many_releases_in_one_line(dataraft, lake):
    releases = [dr.publish(dr.Product("p", pa.table({"x": [value]})), lake).release for value in range(13)]
    releases[3].pin("audit")
    shown = dataraft("clean --keep 1").words
    assert f"11 from p/{releases[0].id} to p/{releases[11].id} would go p/{releases[3].id} stays audit" in shown
    assert len(dataraft("clean --keep 1 --json").json["releases"]) == 11


def test_rewrite_shows_the_files_that_hold_more_than_their_rows_and_then_writes_them_again(dataraft):
    file("dataraft.yaml", "products:", "  people: {source: in.csv, outputs: {partner: out.parquet}}")
    names = pa.DictionaryArray.from_arrays([0], ["Name", "Left out"])
    pq.write_table(pa.table({"name": names}), "out.parquet", store_schema=False)
    assert "values that no row has This is a preview." in dataraft("rewrite").words
    assert files_with("Left out") == ["out.parquet"]
    assert "Wrote 1 file again" in dataraft("rewrite people --apply").words
    assert (files_with("Left out"), dataraft("rewrite --json").json["files"]) == ([], {})
