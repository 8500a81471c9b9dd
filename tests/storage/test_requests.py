"""What a run asks of an object store."""

import io
import re
import time
from collections import Counter
from datetime import date, timedelta

import pytest
from change_support import feed, orders
from s3 import refusal
from support import table

import dataraft_core as dr
from dataraft_core.storage.bucket import bucket_at

CONTRACT = dr.Contract({"day": "date", "id": "int64"}, key="id")


@pytest.fixture
def lake(bucket, s3):
    return dr.Lake(f"{bucket}/lake", storage_options=s3.options)


def requests_of(s3, call):
    """The requests of a call, made with a new client as in a fresh process."""
    seen = []
    bucket_at.cache_clear()
    with s3.failing(lambda request: seen.append((request.method, request.path))):
        call()
    return seen


def publish(product, number):
    day = date(2026, 1, 1) + timedelta(number)
    return dr.run(product, table(day=[day], id=[number]), business_date=day)


def test_a_small_run_makes_at_most_25_requests_even_when_it_writes_a_checkpoint(lake, s3, sqlite, monkeypatch):
    monkeypatch.setattr("dataraft_core.lake.table.CHECKPOINT_INTERVAL", 3)
    ports = {"lake": dr.Output(lake, sla=dr.SLA("08:00")), "db": dr.Output(sqlite(), sla=dr.SLA("09:00"))}
    product = dr.Product("p", contract=CONTRACT, partition_by=dr.Daily("day"), outputs=ports)
    publish(product, 0)
    for number in range(1, 6):
        seen = requests_of(s3, lambda number=number: publish(product, number))
        assert len(seen) <= 25, seen
        assert max(Counter(path for method, path in seen if method in ("PUT", "DELETE")).values()) == 1
    assert any("checkpoint.parquet" in key for key in s3.keys(lake.uri))


def test_a_pull_that_finds_nothing_makes_at_most_8_requests_and_no_write(lake, s3, sqlite, duck):
    dr.run(dr.Product("source", feed((1, 1, 1), (2, 2, 2)), outputs=duck("source")))
    product = orders(duck("source"), outputs={"lake": lake, "db": sqlite()})
    dr.run(product)
    seen = requests_of(s3, lambda: dr.run(product))
    assert len(seen) <= 8, "\n".join(map(str, seen))
    assert {method for method, _ in seen} == {"GET"}


def test_a_pull_that_finds_nothing_ends_the_failure_of_the_one_before(lake, duck):
    dr.run(dr.Product("source", feed((1, 1, 1)), outputs=duck("source")))
    product = orders(duck("source"), outputs=lake)
    dr.run(product)
    dr.run(product.replace(source=lambda: 1 / 0), stop_on_failure=False)
    assert [problem.kind for problem in dr.status(product).problems] == ["error"]
    assert (dr.run(product).status, dr.status(product).ok) == ("cached", True)


@pytest.mark.slow
def test_runs_pass_where_an_object_takes_one_write_a_second(lake, s3, bucket, sqlite):
    written = {}

    def limit(request):
        if request.method not in ("PUT", "DELETE", "POST"):
            return None
        keys = re.findall(r"<Key>(.*?)</Key>", request.get_data(as_text=True)) if request.method == "POST" else []
        request.environ["wsgi.input"] = io.BytesIO(request.get_data())
        key, now = keys[0] if keys else request.path.split("/", 2)[2], time.monotonic()
        if now - written.get(key, -1) < 1:
            return refusal(429, "TooManyRequests")
        written[key] = now
        return None

    ports = {
        "lake": lake,
        "db": sqlite(),
        "file": dr.Csv(f"{bucket}/{{business_date}}.csv", storage_options=s3.options),
    }
    product = dr.Product("p", contract=CONTRACT, partition_by=dr.Daily("day"), outputs=ports)
    with s3.failing(limit):
        assert all(publish(product, number).ok for number in range(3))
    assert not [key for key in s3.keys(bucket) if key.endswith(".lease")]
