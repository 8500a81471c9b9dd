"""What a port can never take is refused before any port is written, and `check` says so too."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import Breakable, failures, file, files_here, statuses, table

import dataraft_core as dr

GOOD = table(id=[1, 2], kg=[5, 6])
CONTRACT = dr.Contract({"id": "int64", "kg": "int64"}, version="1")
PORTS = {
    "lake": dr.Lake("lake"),
    "duckdb": dr.Database("duckdb:///store.duckdb", table="t"),
    "sqlite": dr.Database("sqlite:///store.db", table="t"),
    "rds": dr.Rds("rds"),
    "csv": dr.Csv("out.csv"),
    "parquet": dr.Parquet("out.parquet"),
    "jsonl": dr.JsonLines("out.jsonl"),
    "excel": dr.Excel("out.xlsx"),
}


def held(port):
    return dr.run(dr.Product("p", port)).collect()


@pytest.mark.parametrize("port", PORTS)
@pytest.mark.parametrize(
    ("lines", "check"),
    [
        (["<html><body>503 Service Unavailable</body></html>"], "schema"),
        (["<html>", "<body>503</body>", "</html>"], "schema"),
        (["id,kg"], "nonempty"),
    ],
)
def test_with_no_contract_an_error_page_or_an_empty_file_replaces_nothing(port, lines, check):
    product = dr.Product("p", outputs={"new": dr.Csv("new.csv"), "old": PORTS[port]})
    dr.run(product.replace(outputs=PORTS[port]), GOOD)
    for attempt in (dr.check, dr.run):
        result = attempt(product, file("in.csv", *lines), stop_on_failure=False)
        assert result.status == "blocked"
        assert failures(result) == {check: 1}
    assert held(PORTS[port]) == GOOD
    assert not Path("new.csv").exists()


@pytest.mark.parametrize("port", PORTS)
def test_a_contract_allows_both(port):
    dr.run(dr.Product("p", GOOD, outputs=PORTS[port]))
    other = dr.Contract({"name": dr.Column("string", required=False)}, allow_empty=True)
    for data in (table(name=["a"]), other.schema.empty_table()):
        assert dr.run(dr.Product("p", data, contract=other, outputs=PORTS[port])).ok


@pytest.mark.parametrize("port", ["lake", "duckdb", "sqlite"])
def test_an_empty_day_is_refused_only_where_it_would_erase_rows(port):
    product, rows = dr.Product("p", partition_by=dr.Daily("day"), outputs=PORTS[port]), table(day=["2026-05-04"])
    dr.run(product, rows, business_date="2026-05-04")
    assert dr.run(product, rows.slice(0, 0), business_date="2026-05-05").ok
    assert dr.check(product, rows.slice(0, 0), business_date="2026-05-04").status == "blocked"


def test_a_port_that_was_down_refuses_the_error_page_on_the_retry():
    product = dr.Product("p", outputs=PORTS["sqlite"])
    dr.run(product, GOOD)
    down = product.replace(outputs=dr.Database(lambda: 1 / 0, table="t"))
    waiting = dr.run(down, file("in.csv", "<html>", "</html>"), stop_on_failure=False)
    with pytest.raises(dr.PublishError, match="shares no column"):
        dr.retry_ports(product, waiting.run_id)
    assert held(PORTS["sqlite"]) == GOOD


@pytest.mark.parametrize(
    ("port", "data", "reason"),
    [
        (PORTS["sqlite"], table(x=[{"a": 1}]), "cannot hold x"),
        (PORTS["sqlite"], table(x=[float("nan")]), "NaN"),
        (dr.Database("postgresql://u@127.0.0.1:1/down", table="t"), table(x=["a\0"]), "NUL"),
        (dr.Database("postgresql://u@127.0.0.1:1/down", table="t"), table(**{"é" * 32: [1]}), "63 bytes"),
        (PORTS["rds"], table(x=[(1 << 53) + 1]), "more digits"),
        (PORTS["csv"], table(x=[b"\xff"]), "not text"),
        (PORTS["csv"], table(x=[1, None], y=["a", None]), "only nulls"),
        (dr.Csv("out.csv", null="-1"), table(x=[-1]), "marker of nulls"),
        (dr.Csv("out.csv", encoding="cp1252"), table(x=["東京"]), "encoding="),
        (PORTS["jsonl"], table(x=[[b"\xff"]]), "not text"),
        (PORTS["excel"], table(x=["x" * 32_768]), "32,767"),
    ],
)
def test_what_a_later_port_can_never_take_reaches_no_port(lake, port, data, reason):
    product = dr.Product("p", data, outputs={"lake": lake, "later": port})
    assert dr.check(product).status == "error"
    assert files_here() == []
    with pytest.raises(dr.PublishError, match=f"the port later refuses it.*{reason}"):
        dr.run(product)
    assert lake.products() == []
    assert dr.unfinished_runs(product) == []


def test_a_row_of_nulls_comes_back_from_a_csv_port_that_has_a_marker():
    port, rows = dr.Csv("out.csv", null="NA"), table(x=[1, None], y=["a", None])
    dr.run(dr.Product("p", rows, outputs=port))
    assert held(port) == rows


def test_postgres_takes_a_struct_as_jsonb(postgres, lake):
    product = dr.Product("p", table(x=[{"a": 1, "b": ["c"]}, None]), outputs={"lake": lake, "table": postgres()})
    assert statuses(dr.run(product)) == ["published", "published"]
    assert postgres.sql("SELECT pg_typeof(x)::text, x->'b'->>0 FROM t") == [("jsonb", "c"), ("jsonb", None)]


@pytest.mark.parametrize("port", ["lake", "duckdb", "sqlite", "rds"])
def test_a_first_port_holds_a_product_to_each_version_of_its_contract(port):
    product = dr.Product("p", GOOD, contract=CONTRACT, outputs=PORTS[port])
    changed = CONTRACT.replace(key="id")
    dr.run(product)
    dr.run(product.replace(contract=changed.replace(version="2")))
    elsewhere = dr.ExecutionConfig(workdir="other")
    for contract, reason in ((changed, "new version"), (None, "without one")):
        assert reason in str(dr.check(product.replace(contract=contract)).failure)
        with pytest.raises(dr.PublishError, match=reason):
            dr.run(product.replace(contract=contract), execution=elsewhere)
    assert dr.run(product).ok


def test_a_port_that_is_down_holds_up_none_before_it(lake):
    ports = {"lake": lake, "down": dr.Database("postgresql://u@127.0.0.1:1/down", table="t"), "x": Breakable(None)}
    product = dr.Product("p", GOOD, outputs=ports)
    assert dr.check(product).ok
    assert statuses(dr.run(product, stop_on_failure=False)) == ["published", "failed", "pending"]


@pytest.mark.parametrize(
    "options", [{"compression": "brotli"}, {"compression": "lz4"}, {"use_byte_stream_split": True}]
)
def test_a_parquet_file_that_some_readers_cannot_decode_is_encoded_again(lake, options):
    pq.write_table(rows := table(x=[0.5]), "in.parquet", use_dictionary=False, **options)
    release = dr.run(dr.Product("p", "in.parquet", outputs={"lake": lake, "copy": "out.parquet"})).release
    for path in (Path(release.uri, release.files()[0]), "out.parquet"):
        chunk = pq.read_metadata(path).row_group(0).column(0)
        assert chunk.compression == "SNAPPY"
        assert "BYTE_STREAM_SPLIT" not in chunk.encodings
        assert pq.read_table(path) == rows
