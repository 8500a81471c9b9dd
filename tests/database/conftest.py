"""One suite runs on DuckDB, SQLite and a real PostgreSQL."""

import contextlib
import os
import socket
import sqlite3
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pytest
from support import program

import dataraft_core as dr

PASSWORD = "hunter2-marker"


@dataclass
class Backend:
    name: str
    url: str

    def __call__(self, table="t", **options):
        return dr.Database(self.url, table=None if "query" in options else table, **options)

    def connect(self):
        if self.name == "postgres":
            import adbc_driver_postgresql.dbapi

            return adbc_driver_postgresql.dbapi.connect(self.url)
        return {"duckdb": duckdb, "sqlite": sqlite3}[self.name].connect(self.url.partition(":///")[2])

    def sql(self, *statements):
        """The last statement's rows, as any other program would see them."""
        with contextlib.closing(self.connect()) as connection:
            rows = [self.on(connection, statement) for statement in statements][-1]
            connection.commit()
        return rows

    def on(self, connection, statement):
        if self.name != "postgres":
            return connection.execute(statement).fetchall()
        with connection.cursor() as cursor:
            return cursor.execute(statement).fetchall()

    def rows(self, columns="*", table="t"):
        return sorted(self.sql(f"SELECT {columns} FROM {table}"), key=repr)


@pytest.fixture(scope="session")
def postgres_server():
    installed = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    tools = Path(program("initdb", search=os.pathsep.join(installed))).parent
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(home, "password").write_text(PASSWORD)
        if user:
            subprocess.run(["chown", "-R", user, home], check=True)

        def run(tool, *arguments):
            subprocess.run([tools / tool, "-D", f"{home}/data", *arguments], user=user, cwd=home, check=True)

        run("initdb", "-U", "tester", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c timezone=Asia/Kolkata"
        run("pg_ctl", "-o", settings, "-l", "log", "-w", "start")
        try:
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture
def postgres(postgres_server):
    import adbc_driver_postgresql.dbapi

    name = f"test_{uuid.uuid4().hex}"
    with adbc_driver_postgresql.dbapi.connect(f"{postgres_server}/postgres", autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}").close()
    return Backend("postgres", f"{postgres_server}/{name}")


@pytest.fixture
def duck(tmp_path):
    return Backend("duckdb", f"duckdb:///{tmp_path}/store.duckdb")


@pytest.fixture
def sqlite(tmp_path):
    return Backend("sqlite", f"sqlite:///{tmp_path}/store.db")


@pytest.fixture(params=["duck", "sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)
