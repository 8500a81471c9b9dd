"""One suite runs on DuckDB, SQLite and a real PostgreSQL."""

import contextlib
import sqlite3
import uuid
from dataclasses import dataclass

import duckdb
import pytest
from database.server import running_postgres

import dataraft_core as dr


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
    with running_postgres() as address:
        yield address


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
