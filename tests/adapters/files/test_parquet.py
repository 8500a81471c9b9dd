import csv
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import checked, public_data, table

import dataraft_core as dr


def public(name):
    return checked(public_data("parquet-testing") / f"{name}.parquet")


def saved(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table(**columns), path)


@pytest.mark.parametrize(
    "name", ["binary_packed", "byte_array", "encoding_optional_column", "encoding_required_column"]
)
def test_delta_encodings_match_their_csv(name):
    with (public_data("parquet-testing") / f"delta_{name}_expect.csv").open(newline="") as text:
        _, *expected = csv.reader(text)
    rows = public(f"delta_{name}").collect().to_pylist()
    assert [["" if cell is None else str(cell) for cell in row.values()] for row in rows] == expected


@pytest.mark.parametrize(
    "name",
    ["byte_array_decimal", "fixed_length_decimal", "fixed_length_decimal_legacy", "int32_decimal", "int64_decimal"],
)
def test_decimals_are_exact(name):
    values = public(name).collect()["value"].to_pylist()
    assert (len(values), sum(values)) == (24, Decimal("300.00"))


def test_null_pages_and_far_timestamps():
    assert public("int32_with_null_pages").collect().column(0).null_count == 275
    assert "INT96" in str(public("int96_from_spark").error)


def test_the_other_public_files_publish_what_arrow_reads(lake):
    paths = [path for path in public_data("parquet-testing").glob("*.parquet") if "int96" not in path.name]
    assert paths
    for number, path in enumerate(paths):
        published = dr.run(dr.Product(f"p{number}", path, outputs=lake)).release.collect()
        assert repr(published.to_pylist()) == repr(pq.read_table(path).cast(published.schema).to_pylist()), path.name


@pytest.mark.parametrize("path", ["x=1/sales", "x=1/sales/**/*.parquet"])
def test_hive_folders_add_columns(path):
    saved("x=1/sales/day=2026-05-04/shop=a%2Fb/0.parquet", n=[1])
    saved("x=1/sales/day=2026-05-05/shop=__HIVE_DEFAULT_PARTITION__/0.parquet", n=[2])
    rows = checked(path, {"n": "int64", "day": "date", "shop": dr.Column("string", required=False)}).collect()
    assert [(row["n"], row["day"].day, row["shop"]) for row in rows.to_pylist()] == [(1, 4, "a/b"), (2, 5, None)]


def test_files_may_differ_in_order_and_width_but_not_in_kind():
    saved("in/a.parquet", n=pa.array([1], pa.int8()), s=[None])
    saved("in/b.parquet", s=["x"], n=[1 << 40])
    assert checked("in").collect() == table(n=[1, 1 << 40], s=[None, "x"])
    saved("in/c.parquet", s=["x"], n=[0.5])
    assert "n is double in" in str(checked("in").error)


def test_a_conforming_file_is_not_encoded_again():
    pq.write_table(pa.table({"n": [1, 2]}), "in.parquet", compression="gzip")
    dr.run(dr.Product("p", "in.parquet", contract=dr.Contract({"n": "int64"}), outputs="out.parquet"))
    assert pq.read_table("out.parquet") == pq.read_table("in.parquet")
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "GZIP"


def test_twin_columns_are_ambiguous():
    pq.write_table(pa.table([[1], [2]], names=["net", "net"]), "in.parquet")
    assert "ambiguous" in checked("in.parquet").checks["schema"].message


def test_files_of_one_source_may_encode_a_column_differently():
    few, many = table(s=["a", "b"] * 2000), table(s=[str(n) for n in range(4000)])
    pq.write_table(few, "a.parquet")
    pq.write_table(many, "b.parquet", use_dictionary=False, column_encoding="DELTA_LENGTH_BYTE_ARRAY")
    assert dr.publish(dr.Product("p", "*.parquet")).collect() == pa.concat_tables([few, many])
