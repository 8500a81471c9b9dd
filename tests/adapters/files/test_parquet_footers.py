"""Of a sender's Parquet file only the rows are published. What else it says is neither believed nor passed on."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from byte_search import files_with, found_by_readers
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from support import table

import dataraft_core as dr
from dataraft_core.delivery.claims import without_claims
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

PORTS = {"lake": "lake", "file": "out.parquet"}
GREATEST = 777_777_777_777


@pytest.mark.parametrize("options", [{}, {"data_page_version": "2.0"}, {"write_page_index": True}])
def test_every_reader_finds_a_value_that_the_statistics_deny(options):
    pq.write_table(table(n=[1, 2, GREATEST]), "sent.parquet", compression="none", use_dictionary=False, **options)
    true, false = (number.to_bytes(8, "little") for number in (GREATEST, 2))
    in_row = (2).to_bytes(8, "little") + true
    parts = Path("sent.parquet").read_bytes().split(in_row)
    Path("sent.parquet").write_bytes(in_row.join(part.replace(true, false) for part in parts))
    assert duckdb.sql(f"FROM 'sent.parquet' WHERE n = {GREATEST}").fetchall() == []

    release = dr.run(dr.Product("p", "sent.parquet", outputs=PORTS)).release
    assert found_by_readers(release.uri, "n", GREATEST) == (1, 1, 1)
    assert duckdb.sql(f"FROM 'out.parquet' WHERE n = {GREATEST}").fetchall() == [(GREATEST,)]


def test_a_senders_notes_are_not_published():
    schema = pa.schema([pa.field("n", pa.int64(), metadata={"by": "a private note"})], {"path": "a private note"})
    pq.write_table(pa.table({"n": [1]}, schema), "sent.parquet")
    dr.run(dr.Product("p", "sent.parquet", outputs=PORTS))
    assert files_with("a private note") == ["sent.parquet"]
    assert not pq.read_metadata("out.parquet").metadata


@pytest.mark.parametrize("from_file", [False, True])
def test_readers_find_the_rows_that_are_not_a_number(from_file):
    source = table(x=[1.0, math.nan, 2.0])
    if from_file:
        pq.write_table(source, source := "sent.parquet")
    dr.run(dr.Product("p", source, contract=None, outputs=PORTS))
    for files in ("out.parquet", "lake/products/p/*.parquet"):
        assert duckdb.sql(f"SELECT count(*) FROM '{files}' WHERE x > 5").fetchall() == [(1,)]
        assert pl.scan_parquet(files).filter(pl.col("x") > 5).collect().height == 1


VALUES = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(allow_nan=False),
    pa.string(): st.sampled_from(["", "a", "ü" * 700]) | st.text(),
    pa.bool_(): st.booleans(),
    pa.date32(): st.dates(date(1900, 1, 1)),
    pa.timestamp("us", "UTC"): st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC)),
    pa.decimal128(9, 2): st.integers(-9999, 9999).map(lambda cents: Decimal(cents) / 100),
    pa.list_(pa.string()): st.lists(st.sampled_from("ab"), max_size=3),
}
ARROW_OPTIONS = {
    "compression": st.sampled_from(["none", "snappy", "zstd"]),
    "data_page_version": st.sampled_from(["1.0", "2.0"]),
    "row_group_size": st.integers(1, 50),
    "write_batch_size": st.integers(1, 50),
    "data_page_size": st.sampled_from([1, 1 << 20]),
    **dict.fromkeys(["use_dictionary", "write_statistics", "write_page_index", "write_page_checksum"], st.booleans()),
}


@st.composite
def sent_files(draw):
    rows = draw(st.integers(1, 40))
    columns = {}
    for number, kind in enumerate(draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=17))):
        columns[f"c{number}"] = pa.array(draw(st.lists(st.none() | VALUES[kind], min_size=rows, max_size=rows)), kind)
    return pa.table(columns), draw(st.sampled_from(["polars", "duckdb"]) | st.fixed_dictionaries(ARROW_OPTIONS))


@settings(max_examples=40)
@given(sent_files())
def test_a_copy_without_claims_has_the_same_rows_for_three_readers(tmp_path_factory, sent):
    (rows, writer), folder = sent, tmp_path_factory.mktemp("files")
    original, copy = str(folder / "a.parquet"), str(folder / "b.parquet")
    if writer == "polars":
        pl.from_arrow(rows).write_parquet(original)
    elif writer == "duckdb":
        duckdb.from_arrow(rows).write_parquet(original)
    else:
        pq.write_table(rows, original, **writer)
        try:
            pq.read_table(original)
        except pa.ArrowInvalid:
            # With pages of one byte, older versions of pyarrow write lists that they cannot read.
            reject()
    without_claims(Blob("sent", pa.py_buffer(Path(original).read_bytes())), Scratch()).copy_to(Path(copy))

    assert pq.read_table(copy, page_checksum_verification=True).to_pylist() == rows.to_pylist()
    assert pl.read_parquet(copy).equals(pl.read_parquet(original))
    assert duckdb.read_parquet(copy).to_arrow_table() == duckdb.read_parquet(original).to_arrow_table()
    claims = "stats_min_value, stats_max_value, stats_null_count, bloom_filter_offset"
    assert set(duckdb.sql(f"SELECT {claims} FROM parquet_metadata('{copy}')").fetchall()) == {(None,) * 4}


@pytest.mark.parametrize("rules", [None, {"sign": dr.Rule("n >= 0", "quarantine", threshold=0.1)}])
def test_a_large_file_is_copied_beside_the_gate_in_many_blocks(rules, monkeypatch):
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_ROWS", 1000)
    monkeypatch.setattr("dataraft_core.delivery.claims._BLOCK_BYTES", 777)
    for module in ("delivery.claims", "storage.blob"):
        monkeypatch.setattr(f"dataraft_core.{module}.SMALL", 0)
    rows = table(n=range(5000), name=[f"Name {number % 7}" for number in range(5000)])
    pq.write_table(
        rows, "sent.parquet", row_group_size=900, data_page_size=500, write_batch_size=50, compression="gzip"
    )
    result = dr.run(dr.Product("p", "sent.parquet", rules=rules, outputs=PORTS))
    assert result.release.collect() == pq.read_table("out.parquet") == rows
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "GZIP"
    assert result.digest == dr.check(dr.Product("p", "sent.parquet")).digest
    assert dr.Lake("lake").verify().ok


def test_a_retry_whose_port_has_become_a_parquet_file_publishes_no_notes():
    pq.write_table(table(n=[1]).replace_schema_metadata({"path": "a private note"}), "sent.parquet")
    Path("out").touch()
    product = dr.Product("p", "sent.parquet", outputs={"first": "first.csv", "file": "out/a.csv"})
    failed = dr.run(product, stop_on_failure=False)
    dr.retry_ports(product.replace(outputs={"first": "first.csv", "file": "out.parquet"}), failed.run_id)
    assert (pq.read_table("out.parquet"), files_with("a private note")) == (table(n=[1]), ["sent.parquet"])
