import base64
import json
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from azure.storage.blob import BlobServiceClient, LinearRetry
from s3 import refusal
from support import ROOT, Breakable, file, program, table

import dataraft_core as dr
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import locked

PLACES = ((dr.Lake, "lake"), (dr.Csv, "drop/p.csv"))


@pytest.mark.parametrize(("status", "code"), [(503, "SlowDown"), (403, "QuotaExceeded")])
@pytest.mark.slow
def test_a_refused_upload_is_an_error_that_a_retry_finishes(s3, bucket, status, code):
    def refuse_rows(request):
        if request.method == "PUT" and request.path.endswith(".parquet"):
            return refusal(status, code)
        return None

    lake = dr.Lake(f"{bucket}/lake", storage_options=s3.options)
    product = dr.Product("p", outputs=lake)
    dr.run(product, table(kg=[1]))
    with s3.failing(refuse_rows):
        result = dr.run(product, table(kg=[2]), stop_on_failure=False)
    assert result.status == "error"
    assert lake.release("p").collect() == table(kg=[1])
    dr.retry_ports(product, result.run_id)
    assert lake.release("p").collect() == table(kg=[2])


@pytest.fixture
def azure():
    """Storage options for Azurite, which has the container `data`."""
    key = base64.b64encode(b"only for tests").decode()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [program("azurite-blob", search=str(ROOT / ".venv/node_modules/.bin")), "--inMemoryPersistence"]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--disableTelemetry", "--skipApiVersionCheck"]
    endpoint = f"http://127.0.0.1:{port}/tests"
    with subprocess.Popen([*command, "--silent"], env={**os.environ, "AZURITE_ACCOUNTS": f"tests:{key}"}) as server:
        try:
            credential = {"account_name": "tests", "account_key": key}
            until_it_is_up = LinearRetry(backoff=1, random_jitter_range=0, retry_total=60, retry_connect=60)
            BlobServiceClient(endpoint, credential, retry_policy=until_it_is_up).create_container("data")
            yield {"AZURE_STORAGE_ACCOUNT_NAME": "tests", "AZURE_STORAGE_ACCOUNT_KEY": key, "AZURE_ENDPOINT": endpoint}
        finally:
            server.kill()


@pytest.fixture
def on_azure(azure):
    return "az://data", azure


@pytest.fixture
def on_google(s3, bucket):
    """No emulator of Google Cloud Storage honours preconditions, so the S3 one stands in for it."""
    account = {"gcs_base_url": s3.options["AWS_ENDPOINT_URL"], "disable_oauth": True}
    account |= dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
    return f"gs{bucket[2:]}", {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_ALLOW_HTTP": "true"}


@pytest.mark.parametrize("store", ["on_azure", "on_google"])
def test_a_lake_a_workdir_and_files_in_other_clouds(store, request, monkeypatch):
    root, options = request.getfixturevalue(store)
    for name, value in options.items():
        monkeypatch.setenv(name, value)
    lake, copy = dr.Lake(f"{root}/lake", storage_options=options), Breakable(dr.Csv(f"{root}/out/all.csv"))
    execution = dr.ExecutionConfig(workdir=f"{root}/work")
    product = dr.Product("p", outputs={"lake": lake, "copy": copy}, execution=execution)
    first = dr.run(product, table(kg=[1]), stop_on_failure=False)
    copy.broken = False
    dr.retry_ports(product, first.run_id)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda kg: dr.run(product, table(kg=[kg])).ok, range(4)))
    assert dr.check(dr.Product("back", f"{root}/out/*.csv")).collect() == lake.release("p").collect()
    assert len(lake.clean(keep=1, apply=True).releases) == 4
    assert lake.verify().ok
    assert dr.check(dr.Product("back", f"{root}/none.csv")).status == "missing"
    assert "no such bucket or container" in str(dr.check(dr.Product("back", f"{root}-typo/none.csv")).failure)


def requests_of_a_run(s3, bucket, options):
    """The headers of each request of a run into a lake and a file."""
    ports = {
        "lake": dr.Lake(f"{bucket}/my lake%41", storage_options=options),
        "file": dr.Csv(f"{bucket}/out.csv", storage_options=options),
    }
    seen = []
    with s3.failing(lambda request: seen.append((request.method, request.path, request.headers))):
        assert dr.run(dr.Product("p", table(kg=[1]), outputs=ports)).release.collect() == table(kg=[1])
    assert any("_delta_log" in path and method == "PUT" for method, path, _ in seen)
    return seen


def test_a_profile_reaches_every_request(s3, bucket, monkeypatch):
    profile = ["[profile team]", "region = eu-north-1", f"endpoint_url = {s3.options['AWS_ENDPOINT_URL']}"]
    profile += ["aws_access_key_id = TEAM", "aws_secret_access_key = test"]
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path(file("config", *profile)).absolute()))
    monkeypatch.setenv("AWS_PROFILE", "team")
    for _, _, headers in requests_of_a_run(s3, bucket, None):
        assert re.search(r"Credential=TEAM/\d+/eu-north-1/s3", headers["Authorization"])


def test_explicit_keys_get_nothing_of_the_environments_credentials(s3, bucket, monkeypatch):
    others = {"AWS_ACCESS_KEY_ID": "OTHER", "AWS_SECRET_ACCESS_KEY": "other", "AWS_SESSION_TOKEN": "other"}
    for name, value in {**others, "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:1"}.items():
        monkeypatch.setenv(name, value)
    for _, _, headers in requests_of_a_run(s3, bucket, s3.options):
        assert "Credential=test/" in headers["Authorization"]
        assert "x-amz-security-token" not in headers
    assert os.environ["AWS_SESSION_TOKEN"] == "other"


@pytest.mark.parametrize("kind", [{}, {"AWS_SERVER_SIDE_ENCRYPTION": "aws:kms"}])
@pytest.mark.parametrize("in_environment", [False, True])
def test_encryption_covers_every_object(s3, bucket, monkeypatch, in_environment, kind):
    options = {**kind, "AWS_SSE_KMS_KEY_ID": "key-1"}
    for name in list(options) if in_environment else ():
        monkeypatch.setenv(name, options.pop(name))
    writes = [headers for method, _, headers in requests_of_a_run(s3, bucket, s3.options | options) if method == "PUT"]
    assert {headers.get("x-amz-server-side-encryption-aws-kms-key-id") for headers in writes} == {"key-1"}


def test_a_mistyped_bucket_or_option_is_an_error_that_names_it(s3):
    for source in (dr.Csv("s3://typo/in.csv"), dr.Csv("s3://typo/*.csv"), dr.Lake("s3://typo/lake")):
        result = dr.check(dr.Product("p", source.replace(storage_options=s3.options)))
        assert result.status == "error"
        assert "no such bucket" in str(result.failure)
    with pytest.raises(dr.DefinitionError, match="aws_sse_kms_keyid"):
        dr.Lake("s3://typo/lake", storage_options={**s3.options, "AWS_SSE_KMS_KEYID": "k"}).products()


def test_a_wrong_key_is_named(s3, bucket):
    lake = dr.Lake(f"{bucket}/lake", storage_options=s3.options)
    release = dr.run(dr.Product("p", table(kg=[1]), outputs=lake)).release
    with s3.failing(lambda request: refusal(403, "InvalidAccessKeyId")):
        for use in (lake.products, release.collect, lambda: dr.run(dr.Product("p", table(kg=[1]), outputs=lake))):
            with pytest.raises(dr.BackendError, match="credentials were refused"):
                use()


def test_a_port_can_be_a_bucket_that_takes_files_and_shows_none(s3, bucket):
    def write_only(request):
        return refusal(403, "AccessDenied") if "/drop/" in request.path and request.method != "PUT" else None

    lake, drop = (kind(f"{bucket}/{name}", storage_options=s3.options) for kind, name in PLACES)
    with s3.failing(write_only):
        dr.run(dr.Product("p", table(kg=[1]), outputs={"lake": lake, "drop": drop}))
    assert "drop/p.csv" in s3.keys(bucket)


@pytest.mark.parametrize("paused_at", [r"part-.*parquet", r"_delta_log/0+2\.json", r"drop/p\.csv", r"ports/"])
def test_a_writer_that_stalls_leaves_no_port_behind_its_lake(s3, bucket, paused_at):
    """One of its writes hangs on the way for longer than a lease, and another run comes and goes meanwhile."""

    def pause_once(request):
        if request.method == "PUT" and re.search(paused_at, request.path):
            s3.fault = None
            s3.end_leases(bucket)
            newer.append(dr.run(product, table(kg=[3])))

    lake, drop = (kind(f"{bucket}/{name}", storage_options=s3.options) for kind, name in PLACES)
    product, newer = dr.Product("p", outputs={"lake": lake, "drop": drop}), []
    dr.run(product, table(kg=[1]))
    with s3.failing(pause_once):
        older = dr.run(product, table(kg=[2]), stop_on_failure=False)
    is_last = older.release.version > newer[0].release.version
    assert is_last == paused_at.startswith(("part", "_delta_log"))
    assert older.ok if is_last else "another has taken it" in str(older.failure)
    assert (dr.retry_ports(product, older).ok, dr.unfinished_runs(product)) == (True, [])
    in_drop = dr.check(dr.Product("back", drop)).collect()
    assert in_drop == lake.release("p").collect() == table(kg=[2 if is_last else 3])


def test_the_rows_of_a_run_are_uploaded_to_its_lake_once(bucket, s3):
    uploads = []

    def note(request):
        if request.method == "PUT" and request.path.endswith(".parquet") and "x-amz-copy-source" not in request.headers:
            uploads.append(request.path)

    with s3.failing(note):
        result = dr.run(dr.Product("p", table(kg=[1]), outputs=dr.Lake(f"{bucket}/lake", storage_options=s3.options)))
    assert len(uploads) == 1
    assert result.release.collect() == table(kg=[1])


@pytest.mark.parametrize("ignored", ["HTTP_IF_NONE_MATCH", "HTTP_IF_MATCH"])
def test_a_store_that_ignores_a_precondition_is_refused(s3, bucket, ignored):
    def ignore(request):
        request.environ.pop(ignored, None)

    lake, drop = (kind(f"{bucket}/{name}", storage_options=s3.options) for kind, name in PLACES)
    with s3.failing(ignore), pytest.raises(dr.DataRaftError, match="ignores the conditions of a write"):
        dr.run(dr.Product("p", table(kg=[1]), outputs={"lake": lake, "drop": drop}))
    # A commit needs only the first condition, and a file's lock needs both.
    assert not [key for key in s3.keys(bucket) if ("_delta_log" if "NONE" in ignored else "p.csv") in key]


def test_a_create_that_meets_another_under_way_is_made_again(s3, bucket):
    def conflict_once(request):
        s3.fault = None
        return refusal(409, "ConditionalRequestConflict")

    folder = Folder(bucket, s3.options)
    with s3.failing(conflict_once):
        assert folder.create_record("a.json", {"n": 1}, 1)
    assert folder.read_record("a.json", 1)["n"] == 1


def test_a_release_whose_reply_is_lost_leaves_the_next_holder_its_lease(s3, bucket):
    def next_holder_comes(request):
        if request.method not in ("DELETE", "POST"):
            return None
        s3.fault = None
        s3.client.put_object(Bucket=bucket[5:], Key=s3.keys(bucket)[0], Body=b"the next holder")
        return refusal(503, "SlowDown")

    with s3.failing(next_holder_comes), locked(Folder(bucket, s3.options), "turn"):
        pass
    [key] = s3.keys(bucket)
    assert s3.client.get_object(Bucket=bucket[5:], Key=key)["Body"].read() == b"the next holder"


@pytest.mark.parametrize("pattern", ["in/*.csv", "in/**/a*.csv"])
def test_a_key_with_an_empty_part_does_not_break_a_glob(s3, bucket, pattern):
    for key in ("in/a.csv", "in//notes.txt", "in/old//b.txt"):
        s3.client.put_object(Bucket=bucket[5:], Key=key, Body=b"kg\n1\n")
    assert dr.check(dr.Product("p", dr.Csv(f"{bucket}/{pattern}", storage_options=s3.options))).rows == 1


def test_credentials_that_expire_are_renewed_within_one_upload(s3, bucket, monkeypatch):
    """They expire so soon that botocore asks the program for them each time."""

    def issue(key):
        expires = (datetime.now(UTC) + timedelta(minutes=2)).isoformat()
        keys = {"AccessKeyId": key, "SecretAccessKey": "test", "SessionToken": "test", "Expiration": expires}
        file("keys.json", json.dumps({"Version": 1, **keys}))

    def expire_after_the_first(request):
        seen.append(re.search(r"Credential=(\w+)/", request.headers["Authorization"])[1])
        if len(seen) == 1:
            issue("NEW")

    issue("OLD")
    profile = ["[default]", "region = us-east-1", f"endpoint_url = {s3.options['AWS_ENDPOINT_URL']}"]
    profile.append(f"credential_process = cat {Path('keys.json').absolute()}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path(file("config", *profile)).absolute()))
    monkeypatch.setattr("dataraft_core.storage.bucket.SINGLE_PUT_BYTES", 1 << 20)
    seen = []
    with s3.failing(expire_after_the_first):
        Folder(bucket).store("large", pa.BufferReader(bytes(6 << 20)))
    assert (seen[0], set(seen[1:]), s3.keys(bucket)) == ("OLD", {"NEW"}, ["large"])
