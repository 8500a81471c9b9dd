"""Every built-in adapter does what it claims."""

import contextlib
import functools
import sqlite3

import duckdb
import pytest

import dataraft_core as dr
from dataraft_core.testing import check_adapter

WRITERS = {"definition", "read", "write", "blocked input", "failed write"}


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("kind", [dr.Csv, dr.Parquet, dr.JsonLines, dr.Excel])
def test_files(kind, dated):
    name = f"t{'{business_date}' * dated}{kind.suffixes[0]}"
    proven = check_adapter(lambda folder: kind(folder / name))
    assert set(proven) == WRITERS | {"idempotent"} | ({"partitions"} if dated else set())


def test_a_file_on_s3(bucket, s3_server):
    assert check_adapter(lambda folder: dr.Csv(f"{bucket}/{folder.name}/t.csv", storage_options=s3_server))


@pytest.mark.parametrize("kind", [dr.Lake, dr.Rds])
def test_stores_of_releases(kind):
    assert set(check_adapter(kind)) >= WRITERS | {"lazy", "transactions", "immutable", "idempotent"}


@pytest.mark.parametrize("mode", ["replace", "append", "upsert"])
@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_databases(dialect, mode):
    proven = check_adapter(lambda folder: dr.Database(f"{dialect}:///{folder}/db.{dialect}", "t", mode=mode))
    assert set(proven) >= WRITERS | {"lazy", "transactions", "partitions" if mode == "replace" else "appends"}


@pytest.mark.parametrize("connect", [duckdb.connect, sqlite3.connect], ids=["duckdb", "sqlite"])
def test_borrowed_connections(connect):
    with contextlib.ExitStack() as stack:
        connection = functools.cache(lambda folder: stack.enter_context(contextlib.closing(connect(":memory:"))))
        proven = check_adapter(
            lambda folder: dr.Database(connection(folder), "t"),
            is_open=lambda database: database.url_or_connection.execute("SELECT 1").fetchall(),
        )
    assert "borrowed connection" in proven
