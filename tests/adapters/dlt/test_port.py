"""`Dlt` on DuckDB, PostgreSQL, MariaDB and fakesnow."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import dlt
import pyarrow as pa
import pytest
from support import file, table

import dataraft_core as dr
from dataraft_core.adapters.dlt.warehouse import Warehouse, connected
from dataraft_core.testing import check_adapter

KEYED = dr.Contract({"id": "string", "n": "int64"}, key="id")


def held(port, contract=None):
    return sorted(dr.check(dr.Product("reader", port, contract=contract)).collect().to_pylist(), key=repr)


def sql(port, statement):
    with connected(port.destination, port.dataset) as warehouse:
        return warehouse.rows(statement.format(warehouse.client.sql_client.make_qualified_table_name(port.table)))


def test_it_conforms(dlt_port):
    proven = check_adapter(lambda folder: dlt_port(table=folder.name))
    assert {"transactions", "idempotent", "partitions", "periods", "failed write"} <= set(proven)


@pytest.mark.slow
@pytest.mark.parametrize("dlt_port", ["duckdb"], indirect=True)
@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_it_conforms_in_the_other_modes(dlt_port, mode):
    assert "appends" in check_adapter(lambda folder: dlt_port(table=folder.name, mode=mode))


def test_names_and_values_stay_exact(dlt_port, monkeypatch):
    monkeypatch.setenv("PYARROW_IGNORE_TIMEZONE", "1")
    moment = datetime(2026, 3, 29, 2, 30, 1, 123456)
    columns = {
        "Order No": ("int8", [-128, 127]),
        "created_at": ("timestamp", [moment, None]),
        "at__Zone": ("timestamptz", [moment.replace(tzinfo=UTC), None]),
        "größe": ("float32", [0.5, None]),
        "select": ("string", ["", "a\\'b\"; --\n😀"]),
        "net": ("decimal(20,4)", [Decimal("9999999999999999.9999"), None]),
        "far": ("float64", [1e300, 0.1]),
        "day": ("date", [date(1000, 1, 1), None]),
        "paid": ("bool", [True, None]),
        "raw": ("binary", [b"\0\xff", None]),
    }
    contract = dr.Contract({name: dr.Column(kind, required=False) for name, (kind, _) in columns.items()})
    rows = pa.table({name: values for name, (_, values) in columns.items()}, schema=contract.schema)
    dr.run(dr.Product("p", rows, contract=contract, outputs=dlt_port()))
    assert held(dlt_port(), contract) == sorted(rows.to_pylist(), key=repr)


def test_keys_that_differ_in_case_or_spaces_are_different_keys(dlt_port):
    product = dr.Product("p", contract=KEYED, outputs=dlt_port(mode="upsert"))
    dr.run(product, table(id=["a", "b", "c"], n=[1, 1, 1]))
    dr.run(product, table(id=["A", "b ", "c"], n=[2, 2, 2]))
    assert {row["id"]: row["n"] for row in held(dlt_port())} == {"a": 1, "A": 2, "b": 1, "b ": 2, "c": 2}


@pytest.mark.parametrize("name", ["s", "t"])
def test_a_table_may_have_the_name_of_a_usual_alias(dlt_port, name):
    product = dr.Product("p", contract=KEYED, outputs=dlt_port(table=name, mode="upsert"))
    dr.run(product, table(id=["1", "2", "3"], n=[1, 1, 1]))
    dr.run(product, table(id=["4"], n=[2]))
    assert [row["id"] for row in held(dlt_port(table=name))] == ["1", "2", "3", "4"]


@pytest.mark.parametrize("dlt_port", ["duckdb"], indirect=True)
def test_where_a_transaction_locks_whole_tables_two_ports_update_no_table_in_common(dlt_port, monkeypatch):
    real, changed = Warehouse.rows, []

    def noting(warehouse, statement, *parameters):
        if match := re.match(r"(?:UPDATE|DELETE FROM) (\S+)", statement):
            changed[-1].add(match[1])
        return real(warehouse, statement, *parameters)

    monkeypatch.setattr(Warehouse, "locks_whole_tables", True)
    monkeypatch.setattr(Warehouse, "rows", noting)
    for name in ("first", "second"):
        changed.append(set())
        for n in (1, 2):
            dr.run(dr.Product(name, table(n=[n]), outputs=dlt_port(table=name)))
    assert all(changed) and not changed[0] & changed[1]


@pytest.mark.parametrize("dlt_port", ["duckdb"], indirect=True)
def test_a_transaction_that_bigquery_would_cancel_is_made_again(dlt_port, monkeypatch):
    real, cancelled = Warehouse.rows, []

    def cancelling(warehouse, statement, *parameters):
        answer = real(warehouse, statement, *parameters)
        if statement.startswith("INSERT") and "Copy" in statement and not cancelled:
            cancelled.append(statement)
            raise RuntimeError("Transaction is aborted due to concurrent update against table p.d.Copy")
        return answer

    monkeypatch.setattr(Warehouse, "rows", cancelling)
    dr.run(dr.Product("p", table(n=[1]), outputs=dlt_port(mode="append")))
    assert (len(cancelled), held(dlt_port())) == (1, [{"n": 1}])


def test_changes_and_a_rollback_bring_it_to_the_table_of_the_lake(dlt_port, lake):
    contract = dr.Contract({"id": "string", "n": "int64", "gone": "bool"}, key="id")
    ports = {"lake": lake, "warehouse": dlt_port()}
    product = dr.Product("p", contract=contract, changes=dr.Changes("n", deleted="gone"), outputs=ports)
    first = dr.run(product, table(id=["a", "b", "c"], n=[1, 1, 1], gone=[False] * 3))
    second = dr.run(product, table(id=["a", "b", "d"], n=[2, 2, 2], gone=[False, True, False]))
    assert second.ports["warehouse"].details["rows"] == 2
    assert held(dlt_port(), contract) == held(lake.release("p"))
    dr.rollback(product, first.release.id, by="ana", reason="wrong feed")
    assert held(dlt_port(), contract) == held(first.release)


def test_racing_runs_of_two_workdirs_leave_one_delivery(dlt_port):
    product = dr.Product("p", contract=KEYED, outputs=dlt_port())
    dr.run(product, table(id=["first"], n=[0]))

    def publish(n):
        rows = table(id=[f"{n}-{row}" for row in range(2000)], n=[n] * 2000)
        return dr.run(product, rows, execution=dr.ExecutionConfig(workdir=f"w{n}"), stop_on_failure=False).ok

    with ThreadPoolExecutor(2) as pool:
        assert any(list(pool.map(publish, (1, 2))))
    assert len(held(dlt_port())) == 2000


def test_another_products_table_is_replaced_only_once_it_is_adopted(dlt_port):
    dr.run(dr.Product("theirs", table(id=["a"], n=[1]), contract=KEYED, outputs=dlt_port()))
    ours = dr.Product("ours", table(id=["b"], n=[2]), contract=KEYED, outputs=dlt_port())
    with pytest.raises(dr.ConflictError, match="adopt=True"):
        dr.run(ours)
    assert held(dlt_port()) == [{"id": "a", "n": 1}]
    dr.run(ours.replace(outputs=dlt_port(adopt=True)))
    assert held(dlt_port()) == [{"id": "b", "n": 2}]


@pytest.mark.parametrize("dlt_port", ["duckdb"], indirect=True)
def test_an_emptied_table_keeps_its_owner(dlt_port):
    theirs = dr.Product("theirs", contract=KEYED.replace(allow_empty=True), outputs=dlt_port())
    dr.run(theirs, KEYED.schema.empty_table())
    with pytest.raises(dr.ConflictError, match="adopt=True"):
        dr.run(theirs.replace(id="ours"), table(id=["b"], n=[2]))


def test_destinations_are_told_apart_however_their_credentials_are_given(tmp_path):
    ports = {
        name: dr.Dlt(dlt.destinations.duckdb(tmp_path / f"{name}.duckdb"), dataset="d", table="t") for name in "xy"
    }
    assert dr.run(dr.Product("p", table(a=[1]), outputs=ports)).ok


def test_a_column_that_would_round_refuses_the_rows_and_keeps_its_own(dlt_port):
    dr.run(dr.Product("p", table(net=[Decimal("1.5")]), outputs=dlt_port()))
    with pytest.raises(dr.UnfitError, match="would change some values"):
        dr.run(dr.Product("p", table(net=[Decimal("1.25")]), outputs=dlt_port()))
    assert held(dlt_port()) == [{"net": Decimal("1.5")}]


def test_appended_rows_cannot_repeat_a_key(dlt_port):
    product = dr.Product("p", contract=KEYED, outputs=dlt_port(mode="append"))
    dr.run(product, table(id=["a"], n=[1]))
    result = dr.run(product, table(id=["a", "b"], n=[2, 2]), stop_on_failure=False)
    assert result.status == "blocked"
    assert result.failing_rows()["id"].to_pylist() == ["a"]
    assert held(dlt_port()) == [{"id": "a", "n": 1}]


def test_an_upsert_neither_empties_a_column_nor_undoes_a_later_delivery(dlt_port):
    port = dlt_port(mode="upsert")
    product = dr.Product("p", contract=KEYED, outputs=port)
    dr.run(product, table(id=["a"], n=[1]))
    with pytest.raises(dr.ConflictError, match="A later delivery"):
        port.write(table(id=["a"], n=[0]), dr.Context("late", "p", KEYED, overtaken=True))
    sql(port, "ALTER TABLE {} ADD COLUMN NOTE VARCHAR(9)")
    with pytest.raises(dr.PublishError, match=r"would empty (note|NOTE)"):
        dr.run(product, table(id=["a"], n=[2]))
    assert [list(row.values()) for row in held(port)] == [["a", 1, None]]


@pytest.mark.slow
@pytest.mark.parametrize("dlt_port", ["mariadb"], indirect=True)
def test_what_mariadb_cannot_keep_is_refused_without_a_value_in_any_message(dlt_port, capfd):
    product = dr.Product("p", outputs=dlt_port())
    dr.run(product, table(x=[1.0], note=["short"]))
    for rows in (table(x=[float("inf")], note=["marker"]), table(x=[2.0], note=["marker" * 20_000])):
        result = dr.run(product, rows, stop_on_failure=False)
        assert not result.ok
        assert "marker" not in str(result.failure) + "".join(capfd.readouterr())
    sql(dlt_port(), "ALTER TABLE {} ENGINE = MyISAM")
    with pytest.raises(dr.UnfitError, match="InnoDB"):
        dr.run(product, table(x=[3.0], note=["short"]))
    assert held(dlt_port()) == [{"x": 1.0, "note": "short"}]


@pytest.mark.parametrize("dlt_port", ["duckdb"], indirect=True)
@pytest.mark.parametrize(
    ("rows", "said"), [({"it's": [1]}, "would change the name it's"), ({"l": [[1]]}, "cannot hold")]
)
def test_what_it_can_never_take_stops_the_run_before_any_port(dlt_port, lake, rows, said):
    with pytest.raises(dr.UnfitError, match=said):
        dr.run(dr.Product("p", pa.table(rows), outputs={"lake": lake, "warehouse": dlt_port()}))
    assert not lake.releases("p")


@pytest.mark.parametrize("name", ["databricks", "athena", "clickhouse", "filesystem", "qdrant"])
def test_a_destination_without_transactions_is_refused(name):
    with pytest.raises(dr.DefinitionError, match=f"{name} cannot replace rows in one transaction"):
        dr.Dlt(name, dataset="d", table="t")


def test_an_unknown_destination_is_refused():
    with pytest.raises(dr.DefinitionError, match="one of dlt.destinations"):
        dr.Dlt("snowflak", dataset="d", table="t")


def test_a_warehouse_that_is_down_stays_owed_and_shows_no_password(lake):
    port = dr.Dlt(dlt.destinations.postgres("postgresql://ana:hunter2@127.0.0.1:1/db"), dataset="d", table="t")
    product = dr.Product("p", table(a=[1]), outputs={"lake": lake, "warehouse": port})
    result = dr.run(product, stop_on_failure=False, evidence="runs")
    assert isinstance(result.failure, dr.BackendError)
    assert (len(lake.releases("p")), len(dr.unfinished_runs(product))) == (1, 1)
    assert "hunter2" not in f"{result.failure} {port} {dr.read_run('runs', result.run_id)} {dr.inspect(product)}"


def test_in_yaml_it_takes_dlts_own_settings_and_sends_no_telemetry(monkeypatch, tmp_path):
    from dlt.common.runtime import anon_tracker

    monkeypatch.delenv("RUNTIME__DLTHUB_TELEMETRY")
    monkeypatch.setenv("DESTINATION__DUCKDB__CREDENTIALS", str(tmp_path / "own.duckdb"))
    file("in.csv", "a", "1")
    file("dataraft.yaml", "products: {p: {source: in.csv, outputs: {w: {dlt: duckdb, dataset: d, table: t}}}}")
    product = dr.load_project("dataraft.yaml").product("p")
    assert os.environ["RUNTIME__DLTHUB_TELEMETRY"] == "false"
    dr.run(product)
    assert held(product.outputs["w"].target) == [{"a": 1}]
    assert anon_tracker._ANON_TRACKER_ENDPOINT is None
