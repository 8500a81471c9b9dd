"""Finding files: folders, globs, compression, S3 and bare paths."""

from pathlib import Path

import pyarrow as pa
import pytest
from support import checked, file, files_here, table

import dataraft_core as dr

ROWS = table(id=[1, 2], name=["a", "b"])
NAMES = ["t.csv", "t.tsv", "t.csv.gz", "t.tsv.bz2", "t.csv.zst", "t.parquet", "t.jsonl", "t.ndjson.gz", "t.xlsx"]


@pytest.mark.parametrize("name", NAMES)
def test_the_ending_of_a_bare_path_tells_the_format(name):
    dr.run(dr.Product("p", ROWS, outputs=name))
    assert checked(name).collect() == ROWS


def test_endings_mean_what_other_programs_expect():
    dr.run(dr.Product("p", ROWS, outputs="t.tsv.gz"))
    assert pa.input_stream("t.tsv.gz").read() == b'id\tname\n1\t"a"\n2\t"b"\n'


@pytest.mark.parametrize(
    ("kind", "name"),
    [(dr.Csv, "t.csv.gz"), (dr.Parquet, "t.parquet"), (dr.JsonLines, "t.jsonl"), (dr.Excel, "t.xlsx")],
)
def test_files_on_s3(kind, name, bucket, s3_server):
    for folder in "ab":
        dr.run(dr.Product("p", ROWS, outputs=kind(f"{bucket}/in/{folder}/{name}", storage_options=s3_server)))
    for path, rows in ((f"in/a/{name}", 2), ("in", 4), ("in/*/t.*", 4)):
        assert checked(kind(f"{bucket}/{path}", storage_options=s3_server, allow_repeats=True)).rows == rows
    assert checked(kind(f"{bucket}/none/{name}", storage_options=s3_server)).status == "missing"


@pytest.mark.parametrize(
    ("path", "ids"),
    [("in [1]", [1, 2, 3]), ("in [1]/*.csv", [1, 2]), ("in [1]/**/*.csv", [1, 2, 3]), ("in [1]/[bc].csv", [2])],
)
def test_folders_and_globs(path, ids):
    file("in [1]/a.csv", "id,x", "1,a")
    file("in [1]/b.csv", "x;id", "b;2")
    file("in [1]/deep/c.csv", "id,x", "3,c")
    for ignored in ("_SUCCESS", ".hidden.csv", "~lock.csv", "notes.md"):
        file(f"in [1]/{ignored}", "not a table")
    assert checked(dr.Csv(path)).collect()["id"].to_pylist() == ids


def test_a_failure_names_its_own_file():
    file("in/a.csv", "id", "1", "2")
    file("in/b.csv", "id", "x")
    (row,) = checked("in/*.csv", {"id": "int8"}).failing_rows().to_pylist()
    assert (Path(row["_file"]).name, row["_line"]) == ("b.csv", 2)


def test_files_with_other_columns_are_refused():
    file("in/a.csv", "id,x", "1,2")
    file("in/b.csv", "id,y", "1,2")
    assert "b.csv does not have the same columns" in str(checked("in/*.csv").error)


def test_absent_files_are_missing():
    file("in/a.csv", "id", "1")
    assert [checked(path).status for path in ("none.csv", "in/*.tsv", "in")] == ["missing"] * 3
    assert "that ends in .parquet" in str(checked("in").error)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.csv.zst", "t.jsonl.gz", "t.parquet", "t.xlsx"])
def test_half_a_file_is_never_read(name):
    dr.run(dr.Product("p", table(id=range(5000), x=range(5000)), outputs=name))
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])
    assert "is not a whole" in str(checked(name).error)


@pytest.mark.parametrize("path", ["lake", "lake/products/p", "lake/products/p/*.parquet"])
def test_the_files_of_a_lake_are_not_a_source(path, lake):
    dr.run(dr.Product("p", ROWS, outputs=lake))
    assert "Read a release" in str(checked(path).error)


def test_a_replacement_path_keeps_the_options():
    product = dr.Product("p", dr.Csv("usual.csv", null="NA", delimiter=";"))
    for path in (file("other.dat", "a;b", "NA;1"), file("other.jsonl", '{"a": "NA", "b": 1}')):
        assert dr.check(product, data=path).collect().to_pylist() == [{"a": None, "b": 1}]


def test_an_unknown_ending_lists_the_known_ones():
    with pytest.raises(dr.DefinitionError, match=".csv.*.parquet.*.jsonl.*.xlsx"):
        checked("orders.docx")
    assert files_here() == []


def test_a_large_text_file_that_changes_while_it_is_read_is_not_published(lake, monkeypatch):
    def batches(self, blob, expected):
        for batch in read(self, blob, expected):
            file("t.csv", "id", "1", "2")
            yield batch

    read = dr.Csv.batches
    monkeypatch.setattr("dataraft_core.storage.blob.SMALL", 0)
    monkeypatch.setattr(dr.Csv, "batches", batches)
    with pytest.raises(dr.SourceError, match="changed while it was in use"):
        dr.run(dr.Product("p", file("t.csv", "id", "1"), outputs=lake))
    assert lake.products() == []
