"""What it costs to know the state of 200 products with a year each, in an object store."""

import bisect
import contextlib
import json
import multiprocessing
import statistics
import tempfile
import time
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa

import dataraft_core as dr
from benchmarks.cell import in_fresh_process
from benchmarks.store import LATENCY
from benchmarks.workloads import DATA

PAIRS = 100
DAYS = [date(2025, 1, 1) + timedelta(days) for days in range(365)]
DAILY = dr.Daily("day", start=DAYS[0], end=DAYS[-1])
CONTRACT = dr.Contract({"day": "date", "id": "int64", "kg": dr.Column("int64", min=0)}, key="id")


def pair(number, lake, workdir):
    """A daily product with an SLA, and its daily totals."""
    options = {"partition_by": DAILY, "execution": dr.ExecutionConfig(workdir=workdir)}
    sales = dr.Product(f"sales_{number:03}", contract=CONTRACT, outputs=dr.Output(lake, sla=dr.SLA("08:00")), **options)
    query = "SELECT day, sum(kg)::BIGINT AS kg FROM input GROUP BY day"
    return sales, dr.Product(f"totals_{number:03}", sales, transform=query, outputs=lake, **options)


def deliver(sales, day, kg=1):
    ids = range(day.toordinal() * 100, day.toordinal() * 100 + 100)
    dr.run(sales, pa.table({"day": [day] * 100, "id": ids, "kg": [kg] * 100}), business_date=day)


class Store(BaseHTTPRequestHandler):
    """S3's GET and its listing, for copies of one pair's lake. moto would look at every object for each listing."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self):
        time.sleep(LATENCY)
        with self.server.requests.get_lock():
            self.server.requests.value += 1
        address = urlsplit(self.path)
        asked = {name: values[0] for name, values in parse_qs(address.query).items()}
        key = unquote(address.path).removeprefix("/bench/")
        if "prefix" in asked:
            body = self.listing(asked["prefix"], asked.get("start-after", ""))
        elif body := self.server.objects.get(key):
            number = key.split("/")[2][-4:].encode()
            body = body.replace(b"sales_000", b"sales" + number).replace(b"totals_000", b"totals" + number)
        self.send_response(200 if body else 404)
        body = body or b"<Error><Code>NoSuchKey</Code></Error>"
        for name, value in {
            "Content-Length": len(body),
            "ETag": '"0"',
            "Last-Modified": self.date_time_string(0),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def listing(self, prefix, after):
        keys = self.server.keys
        found = keys[bisect.bisect_right(keys, max(prefix, after)) : bisect.bisect_left(keys, prefix + "~")]
        stamp = '<LastModified>2026-01-01T00:00:00.000Z</LastModified><ETag>"0"</ETag>'
        items = (
            f"<Contents><Key>{key}</Key>{stamp}<Size>{len(self.server.objects[key])}</Size></Contents>" for key in found
        )
        return f"<ListBucketResult>{''.join(items)}<IsTruncated>false</IsTruncated></ListBucketResult>".encode()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(lake):
    """Yield the options of a store with a copy of the lake for each pair, and the count of its requests."""
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Store)
    files = {f"lake/{path.relative_to(lake)}": path.read_bytes() for path in lake.rglob("*") if path.is_file()}
    server.objects = {key.replace("_000/", f"_{n:03}/"): body for key, body in files.items() for n in range(PAIRS)}
    server.keys, server.requests = sorted(server.objects), multiprocessing.Value("i")
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
    process.start()
    options = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_REGION": "us-east-1"}
    try:
        yield options | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}, server.requests
    finally:
        process.terminate()
        server.server_close()


def all_products(options, room):
    lake = dr.Lake("s3://bench/lake", storage_options=options)
    return [product for number in range(PAIRS) for product in pair(number, lake, f"{room}/work")]


def status_seconds(options, room):
    products, started = all_products(options, room), time.perf_counter()
    state = dr.status(products)
    assert state.ok, state
    return time.perf_counter() - started


def tick_seconds(products, requests):
    """Return the seconds of the first tick, with its backlog, and the seconds and requests of an idle one."""
    import dagster as dg

    import dataraft_dagster as drd

    sensor, resources = drd.release_sensor(products), {"dataraft": drd.DataRaftResource()}

    def tick(cursor):
        with (
            dg.DagsterInstance.ephemeral() as instance,
            dg.build_sensor_context(instance, cursor, resources=resources) as context,
        ):
            requests.value, started = 0, time.perf_counter()
            outcome = sensor.evaluate_tick(context)
            return time.perf_counter() - started, outcome.cursor

    first, _ = tick(None)
    latest = {name: products[0].primary.release(f"{name}_000") for name in ("sales", "totals")}
    cursor = json.dumps(
        {"seen": {each.id: (latest[each.id[:-4]].version, latest[each.id[:-4]].id) for each in products}}
    )
    while len(json.loads(cursor).get("quiet", ())) < len(products):
        _, cursor = tick(cursor)
    return first, statistics.median(tick(cursor)[0] for _ in range(3)), requests.value


def state_of_many():
    with tempfile.TemporaryDirectory(dir=DATA) as room:
        sales, totals = pair(0, dr.Lake(f"{room}/lake"), f"{room}/work")
        for day in DAYS:
            deliver(sales, day)
            dr.run(totals, business_date=day, upstream=False)
        with serving(Path(room, "lake")) as (options, requests):
            status = statistics.median(in_fresh_process(status_seconds, options, room) for _ in range(3))
            asked = requests.value // 3
            first, idle, idle_requests = tick_seconds(all_products(options, room), requests)
        deliver(sales, DAYS[100], kg=2)
        started = time.perf_counter()
        rebuilt = dr.sync([sales, totals])
        sync = time.perf_counter() - started
    return (
        f"status takes {status:.1f} s and {asked:,} requests. An idle tick takes {idle:.1f} s and {idle_requests} "
        f"requests, and the first {first:.1f} s. On a disk, sync after one correction makes {len(rebuilt)} run in "
        f"{sync:.2f} s"
    )
