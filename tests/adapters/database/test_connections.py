import contextlib
import re
import sqlite3
import subprocess
import sys
import threading
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import duckdb
import pytest
from support import table

import dataraft_core as dr
from dataraft_core.adapters.database.connect import opened
from dataraft_core.definition.protocols import Context

HOLDER = "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=True); print(flush=True); sys.stdin.read()"


def send(given, data, **options):
    return dr.run(dr.Product("p", data, outputs=dr.Database(given, table="t", **options)))


def is_open(db, connection):
    try:
        return db.on(connection, "SELECT 1") == [(1,)]
    except Exception:
        return False


@contextlib.contextmanager
def another_process_reading(path):
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        yield child.stdin.close


def test_a_borrowed_connection_stays_open_and_usable_after_a_failure(db):
    with contextlib.closing(db.connect()) as connection:
        send(connection, table(x=[1]))
        with pytest.raises(dr.PublishError):
            send(connection, table(x=["text"]))
        with pytest.raises(dr.SourceError):
            dr.run(dr.Product("q", dr.Database(connection, query="SELECT absent FROM t")))
        assert db.on(connection, "SELECT x FROM t") == [(1,)]
        send(connection, table(x=[2]))
        assert dr.run(dr.Product("q", dr.Database(connection, table="t"))).collect() == table(x=[2])
        assert dr.Database(connection, table="t").address(Context("", "p")) == db().address(Context("", "p"))
    assert db.rows() == [(2,)]


def test_the_callers_open_transaction_is_neither_committed_nor_lost(db):
    db.sql("CREATE TABLE mine (x BIGINT)")
    with contextlib.closing(db.connect()) as connection:
        if db.name == "duckdb":
            connection.begin()
        db.on(connection, "INSERT INTO mine VALUES (1)")
        with pytest.raises(dr.ConflictError, match="open transaction"):
            send(connection, table(x=[1]))
        assert dr.run(dr.Product("q", dr.Database(connection, table="mine"))).collect() == table(x=[1])
        assert db.on(connection, "SELECT x FROM mine") == [(1,)]
        connection.rollback()
    assert db.rows(table="mine") == []


def test_an_autocommitting_postgres_connection_still_gets_one_transaction(postgres):
    import adbc_driver_postgresql.dbapi

    postgres.sql("CREATE TABLE t (x BIGINT CHECK (x < 9))")
    with adbc_driver_postgresql.dbapi.connect(postgres.url, autocommit=True) as connection:
        send(connection, table(x=[1]), adopt=True)
        with pytest.raises(dr.PublishError):
            send(connection, table(x=[10]))
        postgres.on(connection, "INSERT INTO t VALUES (2)")
        assert postgres.rows() == [(1,), (2,)]


def test_a_sqlite_connections_own_row_and_type_settings_change_nothing():
    with contextlib.closing(sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_DECLTYPES)) as connection:
        connection.row_factory = lambda cursor, row: {"row": row}
        send(connection, data := table(day=[date(2026, 5, 4)]))
        assert dr.run(dr.Product("q", dr.Database(connection, table="t"))).collect() == data


def test_a_factorys_connections_are_closed_even_after_a_failure(db):
    made = []

    def factory():
        made.append(db.connect())
        return made[-1]

    send(factory, table(x=[1]))
    with pytest.raises(dr.PublishError):
        send(factory, table(x=["text"]))
    assert ({is_open(db, connection) for connection in made}, db.rows()) == ({False}, [(1,)])


def test_a_context_manager_decides_what_becomes_of_its_connection(db):
    pooled, loans = db.connect(), []

    @contextlib.contextmanager
    def lend():
        loans.append("out")
        yield pooled
        loans.append("back")

    with contextlib.closing(pooled):
        send(lend, table(x=[1]))
        assert loans == ["out", "back"] * 2
        assert is_open(db, pooled)


def test_a_factory_of_something_else_is_refused():
    with pytest.raises(dr.DefinitionError, match="gave a str"):
        send(lambda: "duckdb:///a.duckdb", table(x=[1]))


@pytest.mark.parametrize("from_environment", [False, True])
def test_a_configured_duckdb_resource_supplies_the_connection(duck, monkeypatch, from_environment):
    from dagster import EnvVar
    from dagster_duckdb import DuckDBResource

    with pytest.raises(dr.DefinitionError, match="vanish"):
        dr.Database(DuckDBResource(database=":memory:"), table="t")
    monkeypatch.setenv("WAREHOUSE", "store.duckdb")
    resource = DuckDBResource(
        database=EnvVar("WAREHOUSE") if from_environment else "store.duckdb", connection_config={"threads": 1}
    )
    result = send(resource, table(x=[1]))
    with pytest.raises(dr.PublishError) as caught:
        send(resource, table(x=["text"]))
    assert (result.ports["primary"].address, duck.rows()) == (duck().address(Context("", "p")), [(1,)])
    assert "exactly" in str(caught.value)
    threads = dr.Database(resource, query="SELECT current_setting('threads') AS n")
    assert dr.run(dr.Product("q", threads)).collect() == table(n=[1])


@pytest.mark.parametrize("given", ["address", "factory"])
def test_threads_that_write_one_table_take_turns(db, given):
    port = dr.Database(db.url if given == "address" else db.connect, table="t", mode="append")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: port.write(table(x=[n // 2]), Context(str(n // 2), "p")), range(12)))
    assert db.rows() == [(n,) for n in range(6)]


def test_a_reader_of_a_duckdb_file_is_waited_for_until_the_timeout(duck):
    send(duck.url, table(x=[1]))
    with another_process_reading("store.duckdb") as let_go:
        with pytest.raises(dr.BackendError, match="kept it locked") as caught:
            send(duck.url, table(x=[2]), timeout=0.1)
        assert isinstance(caught.value, dr.PublishError)
        threading.Timer(0.3, let_go).start()
        send(duck.url, table(x=[3]))
    assert duck.rows() == [(3,)]


def test_a_duckdb_file_that_this_process_has_open_is_shared(duck):
    with duckdb.connect("store.duckdb") as mine:
        send(duck.url, table(x=[1]))
        assert dr.run(dr.Product("q", duck())).collect() == mine.sql("FROM t").to_arrow_table()


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_another_programs_lock_ends_in_a_backend_error(backend, request):
    db = request.getfixturevalue(backend)
    send(db.url, table(x=[1]))
    with contextlib.closing(db.connect()) as other:
        db.on(other, "UPDATE t SET x = 9")
        with pytest.raises(dr.BackendError, match="kept it locked"):
            send(db.url, table(x=[2]), timeout=0.1)


@pytest.mark.parametrize("scheme", ["duckdb", "sqlite"])
def test_a_file_that_is_no_database_is_left_alone(scheme):
    Path("notes.db").write_text("not a database " * 1000)
    with pytest.raises(dr.BackendError, match="cannot be opened"):
        send(f"{scheme}:///notes.db", table(x=[1]))
    assert Path("notes.db").read_text() == "not a database " * 1000


def test_a_csv_file_is_not_taken_for_a_duckdb_database():
    Path("notes.csv").write_text("x\n1\n")
    with pytest.raises(dr.BackendError, match="cannot be opened"):
        send("duckdb:///notes.csv", table(x=[1]))


def test_a_postgres_reader_waits_for_a_lock_only_until_the_timeout(postgres):
    send(postgres.url, table(x=[1]))
    with contextlib.closing(postgres.connect()) as other:
        postgres.on(other, "LOCK TABLE t")
        with pytest.raises(dr.BackendError, match="kept it locked"):
            dr.run(dr.Product("q", postgres(timeout=0.1)))


def test_a_read_leaves_no_setting_in_the_callers_postgres_transaction(postgres):
    with contextlib.closing(postgres.connect()) as connection:
        postgres.on(connection, "CREATE TABLE mine AS SELECT generate_series(1, 3) AS n")
        assert dr.run(dr.Product("q", dr.Database(connection, table="mine"))).rows == 3
        assert postgres.on(connection, "SELECT current_setting('lock_timeout')") == [("0",)]
        with pytest.raises(dr.SourceError, match="column that does not exist"):
            dr.run(dr.Product("q", dr.Database(connection, query="SELECT absent")))


def test_an_option_of_a_postgres_address_may_hold_an_at_sign(postgres):
    port = dr.Database(f"{postgres.url}?application_name=ops@example", table="t")
    assert dr.run(dr.Product("p", table(x=[1]), outputs=port)).ports["primary"].address.endswith("/public.t")
    assert port.address(Context("", "p")) == postgres().address(Context("", "p"))


def test_a_failed_login_says_why_without_the_password(postgres):
    server = postgres.url.rpartition("/")[0]
    urls = {
        postgres.url.replace("hunter2", "wrong"): "login was refused",
        postgres.url.replace("hunter2", "%zz"): "login was refused",
        f"{server}/absent": "no such database",
    }
    for url, message in urls.items():
        with pytest.raises(dr.BackendError, match=message) as caught:
            send(url, table(x=[1]))
        assert "marker" not in f"{caught.value} {dr.inspect(caught.value.result)}"


@pytest.mark.parametrize("password", ["mar%zzker", "mar@ker", "mar/ker", "mar?ker#", "mar ker%", "mar:ker/x?y=z"])
def test_a_password_works_as_it_is_written_and_no_traceback_shows_it(postgres, password):
    role, place = f"r{uuid.uuid4().hex}", postgres.url.rpartition("@")[2]
    postgres.sql(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{password}'")
    send(f"postgresql://{role}:{password}@{place}", table(x=[1]))
    for url in (f"postgresql://{role}:{password}x@{place}", f"postgresql://{role}@{place}?password=mar%zzker"):
        with pytest.raises(dr.PublishError) as caught:
            send(url, table(x=[1]))
        shown = "".join(line for line in traceback.format_exception(caught.value) if "  File " not in line)
        assert not re.search(r"\bmar\b|ker\b", shown)


def test_no_duckdb_file_stays_open_that_was_attached_during_a_session(duck, tmp_path):
    other = str(tmp_path / "other.duckdb")
    with opened(duck.url, True, 1) as session:
        session.rows(f"ATTACH '{other}' AS other")
    opener = "import duckdb, sys; duckdb.connect(sys.argv[1]).close()"
    assert subprocess.run([sys.executable, "-c", opener, other], check=False).returncode == 0
