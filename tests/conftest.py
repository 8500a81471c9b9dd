"""Every test runs in an empty folder of its own, with telemetry off and no settings from outside."""

import os
import sys

import hypothesis
import pytest

import dataraft_core as dr

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

os.environ.update(DO_NOT_TRACK="1", DAGSTER_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")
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
def s3_server():
    """Storage options for an S3 emulator on loopback."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
    }
    server.stop()


@pytest.fixture
def bucket(s3_server):
    """The address of an empty bucket."""
    import boto3

    name = f"test-{os.urandom(6).hex()}"
    credentials = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    boto3.client("s3", endpoint_url=s3_server["AWS_ENDPOINT_URL"], **credentials).create_bucket(Bucket=name)
    return f"s3://{name}"
