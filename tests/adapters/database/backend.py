"""A database as any other program sees it, so that one suite runs on DuckDB, SQLite and a real PostgreSQL."""

import contextlib
import sqlite3
from dataclasses import dataclass

import duckdb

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

    @contextlib.contextmanager
    def down(self):
        """A PostgreSQL database that takes no connection."""
        import adbc_driver_postgresql.dbapi

        server, _, name = self.url.rpartition("/")
        with adbc_driver_postgresql.dbapi.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false").close()
            yield
            connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true").close()
