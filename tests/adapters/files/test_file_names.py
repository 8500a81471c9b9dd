"""Which files a glob, a folder or an archive stands for."""

import gzip
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import file, table

import dataraft_core as dr

SOURCES = ["in/*", "in", "in.zip"]


def read(source, **files):
    for name, kg in files.items():
        file(f"in/{name}", "kg", *map(str, kg))
    with zipfile.ZipFile("in.zip", "w") as archive:
        for path in Path("in").rglob("*"):
            archive.write(path, path.relative_to("in"))
    return dr.check(dr.Product("p", dr.Csv(source)))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "name", ["b.csv.filepart", "b.csv.part", "b.csv.TMP", "b.csv~", "b.csv.bak", ".b.csv", "~$b.csv", "_SUCCESS"]
)
def test_an_unfinished_file_or_a_programs_own_is_left_out(source, name):
    assert read(source, **{"a.csv": [1], name: [2]}).collect() == table(kg=[1])


@pytest.mark.parametrize("source", SOURCES)
def test_a_name_with_an_underscore_is_not_left_out_in_silence(source):
    result = read(source, **{"a.csv": [1], "_b.csv": [2]})
    assert (result.status, "_b.csv" in str(result.failure)) == ("error", True)


def test_an_unknown_ending_after_the_formats_own_is_refused_unless_the_pattern_decides():
    assert "b.csv.sending, which may be unfinished" in str(read("in/*", **{"a.csv": [1], "b.csv.sending": [2]}).failure)
    assert (read("in/*.csv").rows, read("in/*.csv*").rows) == (1, 2)


@pytest.mark.parametrize(("source", "kg"), [("in/[!_]*", 1), ("in/_*.csv", 2), ("in/_b.csv", 2), ("in/*.part", 3)])
def test_a_pattern_can_say_what_is_meant(source, kg):
    assert read(source, **{"a.csv": [1], "_b.csv": [2], "c.csv.part": [3]}).collect() == table(kg=[kg])


@pytest.mark.parametrize("source", SOURCES)
def test_the_same_bytes_under_two_names_are_refused(source):
    result = read(source, **{"a.csv": [1], "a (1).csv": [1]})
    assert (result.status, "would count twice" in str(result.failure)) == ("error", True)
    assert dr.check(dr.Product("p", dr.Csv(source, allow_repeats=True))).rows == 2


@pytest.mark.parametrize("source", SOURCES)
def test_and_so_is_a_file_beside_its_compressed_copy(source):
    Path("in/a.csv.gz").write_bytes(gzip.compress(Path(file("in/a.csv", "kg", "1")).read_bytes()))
    assert "would count twice" in str(read(source).failure)


def test_files_with_no_rows_and_files_in_other_partitions_may_be_alike():
    assert read("in", **{"a.csv": [1], "b.csv": [], "c.csv": []}).collect() == table(kg=[1])
    for shop in "ab":
        Path(f"hive/shop={shop}").mkdir(parents=True)
        pq.write_table(table(kg=[1]), f"hive/shop={shop}/part.parquet")
    assert dr.check(dr.Product("p", dr.Parquet("hive"))).collect() == table(kg=[1, 1], shop=["a", "b"])
