"""Rows are sifted, checked and written in one pass. That gives what doing one after the other would give."""

from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dataraft_core as dr

SCHEMA = pa.schema({"id": pa.int64(), "kg": pa.float64(), "tag": pa.string()})
CONTRACT = dr.Contract(
    {"id": "int64", "kg": dr.Column("float64", required=False), "tag": "string"}, key="id", allow_empty=True
)
weights = st.lists(st.sampled_from([None, float("nan"), -1.0, 1.0, 2.0, 9.0]), max_size=20)


def sieve(check, **options):
    return dr.Rule(check, action="quarantine", threshold=1, **options)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(weights, st.integers(1, 6), st.integers(1, 3), st.sampled_from([0, 1 << 20]))
def test_the_release_and_the_reject_file_divide_the_rows(tmp_path_factory, kgs, size, threads, budget):
    folder = tmp_path_factory.mktemp("run")
    # The rows that are set aside share one key, and hold a tag that the rule `numeric` would raise on.
    aside = [n for n, kg in enumerate(kgs) if kg in (-1.0, 9.0)]
    rows = [{"id": 0 if n in aside else n, "kg": kg, "tag": "x" if n in aside else "1"} for n, kg in enumerate(kgs)]
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), folder / "in.parquet", row_group_size=size)
    rules = {
        "positive": sieve("kg > 0", nulls="pass"),
        "light": sieve(lambda frame: ~(frame.kg > 5)),
        "numeric": "tag::INT = 1",
        "one": dr.Rule("kg = 1", action="warn", nulls="pass"),
    }
    product = dr.Product("p", folder / "in.parquet", contract=CONTRACT, rules=rules, outputs=folder / "lake")
    with (
        mock.patch("dataraft_core.delivery.pieces.PIECE_ROWS", size),
        mock.patch("dataraft_core.storage.scratch.MEMORY_BUDGET", budget),
        mock.patch("pyarrow.cpu_count", return_value=threads),
    ):
        result = dr.run(product)
    assert str(result.release.collect().to_pylist()) == str([row for n, row in enumerate(rows) if n not in aside])
    assert result.quarantined().to_pylist() == [rows[n] for n in aside]
    assert result.failing_rows("one")["_row"].to_pylist() == [n + 1 for n, kg in enumerate(kgs) if kg == 2]
    if aside:
        assert pq.read_table(result.reject_file)["_row"].to_pylist() == [n + 1 for n in aside]


def test_a_rule_that_raises_on_one_part_sets_no_row_aside_in_the_others(small_pieces):
    rows = pa.table({"id": [1, 1, 2, 3, 4, 5], "kg": [1.0] * 6, "tag": ["0", "1", "1", "1", "1", "x"]})
    result = dr.check(dr.Product("p", rows, contract=CONTRACT, rules={"numeric": sieve("tag::INT = 1")}))
    assert (result.checks["numeric"].status, result.checks["unique_key"].failed, result.rows) == ("error", 2, 6)


def test_a_file_that_loses_no_row_is_published_as_it_came(lake, tmp_path):
    pq.write_table(pa.table({"id": [1, 2], "kg": [1.0, 2.0], "tag": ["a", "b"]}), "in.parquet", compression="zstd")
    dr.run(dr.Product("p", "in.parquet", contract=CONTRACT, rules={"positive": sieve("kg > 0")}, outputs=lake))
    (published,) = (tmp_path / "lake").rglob("part-*.parquet")
    assert pq.read_table(published) == pq.read_table("in.parquet")
    assert pq.read_metadata(published).row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize(("ids", "error"), [([1, 2], dr.PublishError), ([1, 1], dr.ContractError)])
def test_a_full_disk_neither_hides_a_verdict_nor_is_blamed_on_the_source(lake, ids, error):
    product = dr.Product("p", pa.table({"id": ids, "kg": [1.0, 2.0], "tag": ["a", "b"]}), contract=CONTRACT)
    with mock.patch("dataraft_core.delivery.encoding.write_blob", side_effect=OSError(28, "full")):
        result = dr.run(product, lake=lake, stop_on_failure=False)
    assert type(result.failure) is error
