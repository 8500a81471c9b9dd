"""A write is green only if the table then holds it, whatever triggers, policies, grants and search paths it meets."""

import contextlib
import re
import sqlite3
import uuid

import pytest
from support import statuses, table

import dataraft_core as dr
from dataraft_core.adapters.database.duck import HAS_TRIGGERS

STOCK = dr.Contract({"id": "int64", "kg": "int64"}, key="id")
NEW = table(id=[1, 2], kg=[6, 7])


def send(port, data=NEW, contract=STOCK, **options):
    return dr.run(dr.Product("p", data, contract=contract, outputs=port), **options)


def add_trigger(db, when, statement):
    if db.name == "postgres":
        kind = "CONSTRAINT TRIGGER" if "DEFERRED" in when else "TRIGGER"
        db.sql(
            f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NEW; END $$",
            f"CREATE {kind} odd {when} FOR EACH ROW EXECUTE FUNCTION f()",
        )
    else:
        db.sql(f"CREATE TRIGGER odd {when} BEGIN {statement}; END")


def as_new_role(postgres, *grants):
    role = f"r{uuid.uuid4().hex}"
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'x'", *(f"GRANT {grant} TO {role}" for grant in grants))
    return role, f"postgresql://{role}:x@{postgres.url.rpartition('@')[2]}"


@pytest.mark.parametrize("mode", ["replace", "append", "upsert"])
@pytest.mark.parametrize(
    ("db", "when", "statement"),
    [
        ("postgres", "BEFORE INSERT ON t", "IF NEW.id = 2 THEN RETURN NULL; END IF"),
        ("postgres", "BEFORE INSERT ON t", "NEW.kg := 0"),
        ("postgres", "AFTER INSERT ON t", "DELETE FROM t WHERE id = 2"),
        ("postgres", "AFTER INSERT ON t INITIALLY DEFERRED", "DELETE FROM t WHERE id = 2"),
        ("sqlite", "BEFORE INSERT ON t WHEN NEW.id = 2", "SELECT RAISE(IGNORE)"),
        ("sqlite", "AFTER INSERT ON t", "UPDATE t SET kg = 0 WHERE id = 2"),
    ],
    indirect=["db"],
)
def test_a_write_that_a_trigger_alters_is_rolled_back(db, when, statement, mode):
    db.sql("CREATE TABLE t (id BIGINT, kg BIGINT)", "INSERT INTO t VALUES (9, 9)")
    add_trigger(db, when, statement)
    for contract in (STOCK, None) if mode != "upsert" else (STOCK,):
        with pytest.raises(dr.PublishError, match="rolled back"):
            send(db(mode=mode, adopt=True), contract=contract)
    assert db.rows() == [(9, 9)]


@pytest.mark.parametrize("mode", ["replace", "append", "upsert"])
def test_a_trigger_that_only_keeps_a_log_is_no_obstacle(db, mode):
    db.sql("CREATE TABLE t (id INTEGER, kg NUMERIC(9, 2), note TEXT)", "CREATE TABLE log (n INTEGER)")
    if db.name == "duckdb":
        if not HAS_TRIGGERS:
            pytest.skip("DuckDB 1 has no triggers")
        db.sql("CREATE TRIGGER odd AFTER INSERT ON t FOR EACH STATEMENT INSERT INTO log VALUES (1)")
    else:
        add_trigger(db, "AFTER INSERT ON t", "INSERT INTO log VALUES (1)")
    data = table(id=[1, 2], kg=[6.5, 7.0], note=["a,b", None])
    contract = dr.Contract({"id": "int64"}, key="id", allow_extra=True) if mode == "upsert" else None
    for _ in range(2):
        send(db(mode=mode, adopt=True), data, contract)
    assert len(db.rows()) == (4 if mode == "append" else 2)


@pytest.mark.parametrize("db", ["duck", "sqlite"], indirect=True)
def test_an_upsert_does_not_take_another_spelling_of_a_key_for_its_own(db):
    db.sql("CREATE TABLE t (id TEXT COLLATE NOCASE, kg BIGINT)", "INSERT INTO t VALUES ('a', 1)")
    with pytest.raises(dr.PublishError, match="rolled back"):
        send(db(mode="upsert", adopt=True), table(id=["A"], kg=[2]), dr.Contract({"id": str, "kg": int}, key="id"))


@pytest.mark.parametrize("policies", [["USING (id < 9)"], ["FOR SELECT USING (true)", "FOR INSERT WITH CHECK (true)"]])
def test_rows_that_a_policy_protects_are_never_left_under_a_green_replace(postgres, policies):
    postgres.sql("CREATE TABLE t (id BIGINT, kg BIGINT)", "INSERT INTO t VALUES (9, 9)")
    postgres.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    postgres.sql(*(f"CREATE POLICY p{number} ON t {policy}" for number, policy in enumerate(policies)))
    role, url = as_new_role(postgres, "ALL ON t", "CREATE ON SCHEMA public")
    port = dr.Database(url, table="t", adopt=True)
    with pytest.raises(dr.PublishError, match="Row-level security|rolled back"):
        send(port)
    assert postgres.rows() == [(9, 9)]
    postgres.sql(f"CREATE POLICY dataraft ON t TO {role} USING (true)")
    send(port)
    assert postgres.rows() == [(1, 6), (2, 7)]


@pytest.mark.parametrize("mode", ["replace", "append", "upsert"])
@pytest.mark.parametrize("second_role", [False, True])
def test_the_grants_that_a_refusal_names_are_enough(postgres, mode, second_role):
    postgres.sql("CREATE SCHEMA mart", "CREATE TABLE mart.t (id BIGINT, kg BIGINT)")
    postgres.sql(f"REVOKE TEMPORARY ON DATABASE {postgres.url.rpartition('/')[2]} FROM PUBLIC")
    if second_role:
        send(postgres("mart.other"))
    _, url = as_new_role(postgres)
    product = dr.Product("p", NEW, contract=STOCK, outputs=dr.Database(url, "mart.t", mode=mode, adopt=True))
    refused = dr.run(product, stop_on_failure=False)
    postgres.sql(*re.findall(r"GRANT [^;]+", str(refused.failure)))
    dr.retry_ports(product, refused)
    assert postgres.rows(table="mart.t") == [(1, 6), (2, 7)]


def test_appending_needs_no_right_to_read_the_table(postgres):
    send(postgres("other"))
    postgres.sql("CREATE TABLE t (id BIGINT, kg BIGINT, n SERIAL)")
    role, url = as_new_role(postgres, "INSERT ON t", "SELECT, INSERT ON _dataraft_runs")
    with pytest.raises(dr.PublishError, match="GRANT USAGE ON SEQUENCE t_n_seq"):
        send(dr.Database(url, "t", mode="append"), contract=None)
    postgres.sql(f"GRANT USAGE ON SEQUENCE t_n_seq TO {role}")
    send(dr.Database(url, "t", mode="append"), contract=None)
    assert postgres.rows("id") == [(1,), (2,)]


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_our_own_table_can_be_in_a_publication_and_anothers_says_what_it_needs(postgres, mode):
    postgres.sql("CREATE PUBLICATION everything FOR ALL TABLES", "CREATE TABLE theirs (id BIGINT, kg BIGINT)")
    send(postgres(mode=mode), table(id=[1], kg=[5]))
    send(postgres(mode=mode))
    assert postgres.rows() == [(1, 6), (2, 7)]
    with pytest.raises(dr.PublishError, match="REPLICA IDENTITY FULL"):
        send(postgres("theirs", mode=mode, adopt=True))


@pytest.mark.parametrize("through", ["address", "database", "factory"])
def test_a_port_never_overwrites_an_input_that_the_search_path_leads_it_to(postgres, through):
    postgres.sql("CREATE SCHEMA raw", "CREATE TABLE raw.t AS SELECT 1 AS id", "CREATE TABLE public.t AS SELECT 2 AS id")
    where = f"{postgres.url}?options=-csearch_path%3Draw"
    if through != "address":
        postgres.sql(f"ALTER DATABASE {postgres.url.rpartition('/')[2]} SET search_path = raw")
        where = postgres.url if through == "database" else postgres.connect
    product = dr.Product("p", transform="SELECT id + 10 AS id FROM input", outputs=dr.Database(where, "t", adopt=True))
    for source in (postgres("raw.t"), postgres(query="SELECT * FROM raw.t")):
        with pytest.raises(dr.DefinitionError, match="overwrite an input"):
            dr.run(product, source)
    with pytest.raises(dr.DefinitionError, match="Both the port"):
        dr.run(product.replace(outputs={**product.outputs, "twin": postgres("raw.t")}), table(id=[1]))
    assert statuses(dr.run(product, postgres("public.t"))) == ["published"]
    assert postgres.rows(table="raw.t") == [(12,)]


def test_sqlite_is_given_no_null_that_it_would_number():
    with contextlib.closing(sqlite3.connect("own.db")) as connection:
        connection.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)")
    product = dr.Product("p", outputs=dr.Database("sqlite:///own.db", table="t", mode="append"))
    with pytest.raises(dr.UnfitError, match="would number"):
        dr.run(product, table(id=[3, None], note=["a", "b"]))
    assert dr.run(product, table(note=["c"])).ok


def test_a_nul_inside_a_struct_is_refused_before_any_port(postgres, lake):
    product = dr.Product("p", outputs={"lake": lake, "table": postgres()})
    with pytest.raises(dr.UnfitError, match="NUL character"):
        dr.run(product, table(item=[{"note": "a\0b"}]))
    assert lake.releases("p") == []
    assert dr.run(product, table(item=[{"note": "a\\u0000b"}])).ok
