"""Every test runs in an empty folder of its own, with telemetry off and no settings from outside."""

import functools
import gc
import os
import sys
import uuid

import hypothesis
import pytest
from adapters.database.backend import Backend
from adapters.database.server import running_mariadb, running_postgres
from support import slow

import dataraft_core as dr

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

os.environ.update(DO_NOT_TRACK="1", DAGSTER_DISABLE_TELEMETRY="1", RUNTIME__DLTHUB_TELEMETRY="false")
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
for name in ("DATARAFT_WORKDIR", "DATARAFT_EVIDENCE", "DAGSTER_HOME"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Loading a project adds its folder to the path, where a later test's child processes would find its files.
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def lake(tmp_path):
    return dr.Lake(tmp_path / "lake")


@pytest.fixture
def small_pieces(monkeypatch):
    """Cuts even tiny tables into pieces, and makes them spill, as large ones do."""
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_ROWS", 2)
    monkeypatch.setattr("dataraft_core.gate.hashes.BUCKET_ROWS", 3)
    monkeypatch.setattr("dataraft_core.storage.scratch.MEMORY_BUDGET", 0)


@pytest.fixture(scope="session")
def s3():
    from s3 import Server

    server = Server()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def s3_server(s3):
    """Storage options for the S3 emulator."""
    return s3.options


@pytest.fixture
def bucket(s3):
    """The address of an empty bucket."""
    name = f"test-{os.urandom(6).hex()}"
    s3.client.create_bucket(Bucket=name)
    return f"s3://{name}"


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


@pytest.fixture(scope="session")
def mariadb_server():
    with running_mariadb() as address:
        yield address


@pytest.fixture
def snowflake():
    """A destination of dlt on an emulator."""
    from adapters.dlt import fake_snowflake

    with fake_snowflake.running():
        yield fake_snowflake.destination()


@pytest.fixture(params=["duckdb", *map(slow, ["postgres", "mariadb", "snowflake"])])
def dlt_port(request, tmp_path):
    """Makes `Dlt` ports to an empty dataset."""
    from dlt import destinations

    if request.param == "duckdb":
        destination = destinations.duckdb(str(tmp_path / "warehouse.duckdb"))
    elif request.param == "postgres":
        destination = destinations.postgres(request.getfixturevalue("postgres").url)
    elif request.param == "snowflake":
        destination = request.getfixturevalue("snowflake")
    else:
        destination = destinations.sqlalchemy(request.getfixturevalue("mariadb_server"))
    return functools.partial(dr.Dlt, destination, dataset=f"Set_{uuid.uuid4().hex[:8]}", table="Copy")


def pytest_collection_finish():
    # The collector would otherwise walk through every imported library again and again.
    gc.freeze()
    gc.set_threshold(20_000)
