import dataclasses
from datetime import date, datetime
from decimal import Decimal

import hypothesis
import hypothesis.strategies as st
import pyarrow as pa
import pytest
from support import Breakable, failures, statuses, table

import dataraft_core as dr
from dataraft_core.definition.protocols import Context
from dataraft_core.errors import KeyClashError
from dataraft_core.testing import check_adapter

KEYED = dr.Contract({"week": "int64", "id": "int64"}, key="id")
STOCK = dr.Contract({"id": "int64", "kg": "int64"}, key="id")


def send(port, data, **product):
    return dr.run(dr.Product("p", data, outputs=port, **product))


def test_a_replacing_port_holds_the_last_delivery_with_columns_matched_by_name(db):
    send(db(), table(net=[1, 2], tax=[3, 4]))
    result = send(db(), table(tax=[19], net=[100]))
    assert (db.rows("net, tax"), result.ports["primary"].details) == ([(100, 19)], {"rows": 1})


def test_only_the_delivered_partitions_are_replaced(db):
    for data in (table(week=["w1", "w1"], kg=[5, 6]), table(week=["it's"], kg=[7]), table(week=["w1"], kg=[1])):
        send(db(), data, partition_by="week")
    assert db.rows() == [("it's", 7), ("w1", 1)]


def test_an_allowed_empty_delivery_replaces_its_date_and_no_other_partition(db):
    contract = dr.Contract({"day": "date"}, allow_empty=True)
    product = dr.Product("p", contract=contract, partition_by=dr.Daily("day"), outputs=db())
    for day in (date(2026, 5, 3), date(2026, 5, 4)):
        dr.run(product, table(day=[day]), business_date=day)
    dr.run(product, contract.schema.empty_table(), business_date="2026-05-04")
    dr.run(product.replace(partition_by="day"), contract.schema.empty_table())
    assert db.rows("CAST(day AS TEXT)") == [("2026-05-03",)]


def test_a_write_that_fails_half_way_leaves_the_old_rows_and_names_no_value(db):
    db.sql("CREATE TABLE t (x BIGINT CHECK (x < 1000))", "INSERT INTO t VALUES (5)")
    with pytest.raises(dr.PublishError, match="CHECK constraint") as caught:
        send(db(adopt=True), table(x=[1, 2, 777123], added=["a", "b", "c"]))
    assert (db.rows(), "777123" in str(caught.value)) == ([(5,)], False)
    assert db().committed(Context(caught.value.result.run_id, "p")) is None


@pytest.mark.parametrize("mode", ["replace", "append", "upsert"])
def test_a_run_id_is_written_once_unless_the_table_was_dropped(db, mode):
    port, context = db(mode=mode), Context("run", "p", STOCK)
    assert port.committed(context) is None
    receipt = port.write(table(id=[1], kg=[5]), context)
    assert port.write(table(id=[2], kg=[6]), context) == port.committed(context) == receipt
    assert datetime.fromisoformat(receipt["committed_at"]).tzinfo
    assert (db.rows(), port.committed(Context("other", "p")), db("u").committed(context)) == ([(1, 5)], None, None)

    db.sql("DROP TABLE t")
    assert port.committed(context) is None
    port.write(table(id=[3], kg=[7]), Context("later", "p", STOCK))
    assert port.committed(context) is None
    port.write(table(id=[1], kg=[5]), context)
    assert (1, 5) in db.rows()


def test_a_record_of_writes_in_a_later_format_is_refused(db):
    send(db(), table(x=[1]))
    db.sql("UPDATE _dataraft_runs SET format = 2")
    with pytest.raises(dr.PublishError, match="format 2.*Upgrade"):
        send(db(), table(x=[2]))
    assert db.rows() == [(1,)]


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_another_programs_table_is_changed_only_once_adopted(db, mode):
    send(db(mode=mode), table(id=[9], kg=[9]), contract=STOCK)
    db.sql("DROP TABLE t", "CREATE TABLE t (id INTEGER, kg INTEGER)", "INSERT INTO t VALUES (1, 5)")
    send(db(mode="append"), table(id=[2], kg=[6]))
    with pytest.raises(dr.ConflictError, match="did not create.*adopt=True"):
        send(db(mode=mode), table(id=[1], kg=[7]), contract=STOCK)
    with pytest.raises(dr.ConflictError, match="add the column note"):
        send(db(mode="append"), table(id=[3], note=["new"]))
    assert db.rows() == [(1, 5), (2, 6)]
    send(db(mode=mode, adopt=True), table(id=[1], kg=[7]), contract=STOCK)
    send(db(mode=mode), table(id=[1], kg=[8]), contract=STOCK)
    assert db.rows()[0] == (1, 8)


def test_one_product_does_not_replace_anothers_table_and_an_adopted_one_changes_hands(db):
    send(db(), table(x=[1]))
    with pytest.raises(dr.ConflictError):
        dr.run(dr.Product("other", table(x=[2]), outputs=db()))
    dr.run(dr.Product("other", table(x=[3]), outputs=db(adopt=True)))
    with pytest.raises(dr.ConflictError):
        send(db(), table(x=[4]))
    assert db.rows() == [(3,)]


def test_a_new_column_is_added_but_a_required_one_not_to_rows_that_stay(db):
    def contract(gate):
        return dr.Contract({"week": "int64", "gate": dr.Column("string", required=gate)})

    send(db(), table(week=[1]), partition_by="week")
    with pytest.raises(dr.PublishError, match="gate is required"):
        send(db(), table(week=[2], gate=["B"]), partition_by="week", contract=contract(True))
    assert db.rows() == [(1,)]
    send(db(), table(week=[2], gate=["B"]), partition_by="week", contract=contract(False))
    assert db.rows() == [(1, None), (2, "B")]


def test_a_key_that_a_kept_partition_holds_blocks_the_primary(db):
    product = dr.Product("p", contract=KEYED, partition_by="week", outputs=db())
    dr.run(product, table(week=[1, 2], id=[1, 2]))
    dr.run(product, table(week=[1], id=[1]))
    result = dr.run(product, table(week=[2, 2], id=[3, 1]), stop_on_failure=False)
    assert (result.status, failures(result)) == ("blocked", {"unique_key": 1})
    assert (result.failing_rows("unique_key")["id"].to_pylist(), db.rows()) == ([1], [(1, 1), (2, 2)])


def test_an_appended_key_that_the_table_holds_fails_that_port_and_rolls_back(db, lake):
    product = dr.Product("p", contract=KEYED, outputs={"lake": lake, "log": db(mode="append")})
    dr.run(product, table(week=[1], id=[1]))
    result = dr.run(product, table(week=[2, 2], id=[2, 1]), stop_on_failure=False)
    assert (statuses(result), result.error.values, db.rows()) == (["published", "failed"], table(id=[1]), [(1, 1)])


def test_clashing_values_come_back_in_the_deliverys_types(db):
    columns = {"day": "date", "at": "timestamptz", "amount": "decimal(9,2)", "ok": "bool", "n": "int8"}
    data = table(day=["2026-05-04"], at=["2026-05-04 00:30:00Z"], amount=["4.50"], ok=[True], n=[1])
    product = dr.Product("p", data, contract=dr.Contract(columns, key=list(columns)), outputs=db(mode="append"))
    dr.run(product)
    assert failures(dr.run(product, stop_on_failure=False)) == {"unique_key": 1}


def test_nulls_in_a_unique_column_never_clash(db):
    contract = dr.Contract({"x": dr.Column("float64", required=False, unique=True)})
    for value in (1.0, 2.0):
        send(
            db(mode="append"), table(x=[value, None, None if db.name == "sqlite" else float("nan")]), contract=contract
        )
    assert db.rows("count(*)") == [(6,)]


def test_an_upsert_merges_by_key_and_a_late_one_only_adds_absent_keys(db, lake):
    port = Breakable(db(mode="upsert"))
    product = dr.Product("p", contract=STOCK, outputs={"lake": lake, "stock": port})
    late, port.broken = dr.run(product, table(id=[1, 3], kg=[0, 0]), stop_on_failure=False), False
    dr.run(product, table(id=[1, 2], kg=[5, 6]))
    dr.run(product, table(id=[2, 4], kg=[7, 8]))
    dr.retry_ports(product, late)
    assert db.rows() == [(1, 5), (2, 7), (3, 0), (4, 8)]


def test_an_upsert_keeps_other_unique_columns_unique(db):
    contract = dr.Contract({"id": "int64", "seat": dr.Column("string", unique=True)}, key="id")
    port, context = db(mode="upsert"), Context("first", "p", contract)
    port.write(table(id=[1, 2], seat=["a", "b"]), context)
    port.write(table(id=[1, 2], seat=["b", "a"]), dataclasses.replace(context, run_id="swap"))
    with pytest.raises(KeyClashError) as caught:
        port.write(table(id=[3], seat=["a"]), dataclasses.replace(context, run_id="clash"))
    assert (caught.value.values, db.rows()) == (table(seat=["a"]), [(1, "b"), (2, "a")])


def test_an_upsert_needs_a_key_and_a_query_is_no_port(duck):
    for port, message in ((duck(mode="upsert"), "contract with a key"), (duck(query="SELECT 1"), "only be read")):
        with pytest.raises(dr.DefinitionError, match=message):
            send(port, table(x=[1]))


def test_odd_names_stay_names(db):
    names = ["select", "a b", 'say "hi"', "x'); DROP TABLE t; --", "$1", "?", "%s", "größe", "c0", "a.b"]
    data = pa.table([[n] for n in range(len(names))], names=names)
    schema = "main" if db.name == "sqlite" else "store"
    contract = dr.Contract(dict.fromkeys(names, "int64"), key=names[2:5])
    for mode in ("replace", "upsert", "replace"):
        port = db(f'{schema}."My ""odd"".table; $1?"', mode=mode)
        send(port, data, contract=contract, partition_by="select")
    assert dr.run(dr.Product("back", port)).collect() == data


def test_postgres_refuses_a_name_that_it_would_cut_short(postgres):
    for port, data in ((postgres("t" * 64), table(x=[1])), (postgres(), table(**{"é" * 32: [1]}))):
        with pytest.raises(dr.DefinitionError, match="63 bytes"):
            send(port, data)


def test_a_sqlite_tables_own_conflict_clause_drops_no_row(sqlite):
    sqlite.sql("CREATE TABLE t (x INTEGER UNIQUE ON CONFLICT IGNORE)")
    with pytest.raises(dr.PublishError, match="unique key"):
        send(sqlite(mode="append"), table(x=[1, 1]))


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
@pytest.mark.parametrize("db", ["sqlite", "postgres"], indirect=True)
def test_replacing_rows_never_reaches_another_table_through_a_foreign_key(db, action):
    def connect():
        connection = db.connect()
        if db.name == "sqlite":
            connection.execute("PRAGMA foreign_keys = ON")
        return connection

    port = dr.Database(connect, "t", adopt=True)
    db.sql(f"CREATE TABLE t (id BIGINT PRIMARY KEY, kg BIGINT, part_of BIGINT REFERENCES t ON DELETE {action})")
    send(port, table(id=[1], kg=[5]))
    db.sql(f"CREATE TABLE orders (item BIGINT REFERENCES t ON DELETE {action})", "INSERT INTO orders VALUES (1)")
    with pytest.raises(dr.ConflictError, match="rows of orders, through a foreign key"):
        send(port, table(id=[1], kg=[6]))
    send(port.replace(mode="upsert"), table(id=[1], kg=[7]), contract=STOCK)
    assert (db.rows("id, kg"), db.rows(table="orders")) == ([(1, 7)], [(1,)])


@pytest.mark.parametrize("mode", ["replace", "append", "upsert"])
def test_sqlite_never_misses_a_time_that_another_program_spelled_otherwise(sqlite, mode):
    sqlite.sql("CREATE TABLE t (at TIMESTAMP, day DATE)", "INSERT INTO t VALUES ('2026-05-04T12:00', '2026-05-04')")
    contract = dr.Contract({"at": "timestamp", "day": "date"}, key="at")
    port, data = sqlite(mode=mode, adopt=True), table(at=[datetime(2026, 5, 4, 12)], day=[date(2026, 5, 5)])
    with pytest.raises(dr.PublishError, match="matched by at.*in the form 2026-05-04 12:00:00.000000"):
        send(port, data, contract=contract, partition_by="day")
    sqlite.sql("UPDATE t SET at = '2026-05-04 11:00:00.000000'")
    send(port, data, contract=contract, partition_by="day")
    assert sqlite.rows("day") == [("2026-05-04",), ("2026-05-05",)]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_postgres_does_what_the_adapter_claims(postgres, mode):
    proven = check_adapter(lambda folder: postgres(folder.name, mode=mode))
    assert set(proven) >= {"read", "write", "lazy", "transactions", "idempotent", "failed write"}


deliveries = st.dictionaries(st.integers(0, 7), st.integers(0, 2), min_size=1, max_size=4)


@hypothesis.settings(max_examples=5, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])
@hypothesis.given(
    st.lists(st.tuples(st.sampled_from(["replace", "append", "upsert"]), deliveries), min_size=4, max_size=6)
)
def test_any_series_of_writes_equals_a_plain_model(db, small_pieces, writes):
    db.sql("DROP TABLE IF EXISTS t")
    held = {}
    for number, (mode, weeks) in enumerate(writes):
        kept = {id: week for id, week in held.items() if mode != "replace" or week not in weeks.values()}
        context = Context(str(number), "p", KEYED, partition_by="week", partitions=tuple(set(weeks.values())))
        data = table(id=list(weeks), week=list(weeks.values()))
        if mode != "upsert" and (clashes := kept.keys() & weeks.keys()):
            with pytest.raises(KeyClashError) as caught:
                db(mode=mode).write(data, context)
            assert set(caught.value.values["id"].to_pylist()) == clashes
        else:
            db(mode=mode).write(data, context)
            held = kept | weeks
    assert db.rows("id, week") == sorted(held.items())


@pytest.mark.parametrize(
    ("old", "new", "small", "large"),
    [
        ("int32", "int64", 1, 1 << 40),
        ("int16", "float64", 1, 0.5),
        ("decimal(9,2)", "decimal(20,4)", Decimal("4.5"), Decimal("12345678901.2345")),
    ],
)
def test_our_own_table_is_widened_with_its_contract(db, old, new, small, large):
    def contract(kind, version):
        return dr.Contract({"week": "int8", "x": kind}, key="x", version=version)

    send(db(), table(week=[1], x=[small]), partition_by="week", contract=contract(old, "1"))
    send(db(), table(week=[2], x=[large]), partition_by="week", contract=contract(new, "2"))
    found = dr.run(dr.Product("back", db())).collect()["x"]
    assert found.type == contract(new, "2").schema.field("x").type
    assert sorted(found.to_pylist()) == sorted([small, large])
    with pytest.raises(dr.ContractError, match="unique_key"):
        send(db(), table(week=[3], x=[small]), partition_by="week", contract=contract(new, "2"))


def test_another_programs_table_is_never_widened(db):
    db.sql("CREATE TABLE t (x SMALLINT)" if db.name != "sqlite" else "CREATE TABLE t (x INTEGER_16)")
    with pytest.raises(dr.PublishError, match="would not keep"):
        send(db(adopt=True), table(x=[1 << 40]))


@pytest.mark.parametrize("name", ["s", "t"])
def test_a_table_may_have_the_name_of_a_usual_alias(db, name):
    product = dr.Product("p", contract=dr.Contract({"id": "int64"}, key="id"), outputs=db(name, mode="upsert"))
    dr.run(product, table(id=[1, 2, 3]))
    dr.run(product, table(id=[4]))
    assert db.rows(table=name) == [(1,), (2,), (3,), (4,)]


def test_widening_in_sqlite_changes_one_column_and_keeps_what_others_added(sqlite):
    def product(kind, version):
        contract = dr.Contract({"n": kind, 'x"n': "int8"}, version=version)
        return dr.Product("p", contract=contract, outputs=sqlite(mode="append"))

    dr.run(product("int8", "1"), pa.table({"n": [1], 'x"n': [1]}))
    types = "SELECT type FROM pragma_table_info('t')"
    narrow = sqlite.sql(types)
    sqlite.sql("CREATE INDEX by_n ON t (n)", "CREATE VIEW seen AS SELECT n FROM t", "CREATE TABLE log (n)")
    sqlite.sql("CREATE TRIGGER noted AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.n); END")
    dr.run(product("int64", "2"), pa.table({"n": [2**40], 'x"n': [2]}))
    assert [old == new for old, new in zip(narrow, sqlite.sql(types), strict=True)] == [False, True]
    assert (sqlite.rows(table="seen"), sqlite.rows(table="log")) == ([(1,), (2**40,)], [(2**40,)])
    assert sqlite.sql("SELECT name FROM pragma_index_list('t')") == [("by_n",)]
    assert sqlite.sql("PRAGMA integrity_check") == [("ok",)]
