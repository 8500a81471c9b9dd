"""Small files that would take a machine's memory, disk or time are refused, in a process that has little of each."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import file, slow, table

import dataraft_core as dr

CAPPED = """
import json, os, resource, sys, threading, time
import dataraft_core as dr

def watch():
    while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20:
        time.sleep(0.01)
    os._exit(9)

threading.Thread(target=watch, daemon=True).start()
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
resource.setrlimit(resource.RLIMIT_FSIZE, (256 << 20, 256 << 20))
contract = dr.Contract({"kg": "string"})
result = dr.run(dr.Product("p", sys.argv[1], contract=contract, outputs="lake"), stop_on_failure=False)
print(json.dumps([result.status, f"{result.failure} {result}"]))
"""
"""Publishes a file with 1 GB of memory, 30 seconds of the processor and files of 256 MB."""


def one_value_many_times(nested=False):
    values = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), 20_000), ["x" * (1 << 20)])
    if nested:
        values = pa.ListArray.from_arrays([0, 20_000], values)
    pq.write_table(
        table(kg=values), "a.parquet", compression="zstd", store_schema=False, dictionary_pagesize_limit=1 << 22
    )
    assert Path("a.parquet").stat().st_size < 2_000
    return "a.parquet"


def gigabytes(name, codec):
    """A compressed stream may be one frame many times."""
    frames = (pa.compress(text, codec, asbytes=True) for text in (b"kg\n", (b"x" * 1023 + b"\n") * (1 << 14)))
    Path(name).write_bytes(next(frames) + next(frames) * 512)
    return name


def gigabytes_in_a_zip():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(gigabytes("a.csv.zst", "zstd"))
    return "a.zip"


def wide(columns, name):
    names = [f"c{number}" for number in range(columns)]
    if name.endswith(".csv"):
        return file(name, ",".join(names), ",".join("1" * columns))
    if name.endswith(".jsonl"):
        return file(name, json.dumps(dict.fromkeys(names, 1)))
    pq.write_table(pa.table([pa.array([1])] * columns, names), name)
    return name


def deep(name, depth=900):
    row = '{"kg": ' + "[" * depth + "]" * depth + "}"
    return file(name, f"[{row}]" if name.endswith(".json") else row)


BAD = {
    "one long value in Parquet": (one_value_many_times, "past the limit of 2,000 times its size"),
    "the same in a list": (lambda: one_value_many_times(nested=True), "past the limit of 2,000 times its size"),
    "gzip": (lambda: gigabytes("a.csv.gz", "gzip"), "past the limit of 300 times its size"),
    "zstd": (lambda: gigabytes("a.csv.zst", "zstd"), "past the limit of 300 times its size"),
    "zstd in a zip": (gigabytes_in_a_zip, "past the limit of 300 times its size"),
    "wide CSV": (lambda: wide(50_000, "a.csv"), "past the limit of 16,384"),
    "wide Parquet": (lambda: wide(50_000, "a.parquet"), "past the limit of 16,384"),
    "wide JSON": (lambda: wide(50_000, "a.jsonl"), "different keys"),
    "CSV at the limit": (lambda: wide(16_384, "a.csv"), "kg"),
    "Parquet at the limit": (lambda: wide(16_384, "a.parquet"), "kg"),
    "deep JSON": (lambda: deep("a.json"), "nested more than 64 deep"),
    "deep JSON lines": (lambda: deep("a.jsonl"), "nested more than 64 deep"),
    "very deep JSON": (lambda: deep("a.json", 200_000), "nested more than 64 deep"),
    "very deep JSON lines": (lambda: deep("a.jsonl", 200_000), "nested more than 64 deep"),
}
QUICK = ("one long value in Parquet", "zstd in a zip", "wide CSV", "deep JSON")


@pytest.mark.parametrize("case", [name if name in QUICK else slow(name) for name in BAD])
def test_it_is_refused_with_its_cause_and_nothing_is_lost(case):
    make, said = BAD[case]
    before = dr.run(dr.Product("p", table(kg=["1"]), contract=dr.Contract({"kg": "string"}), outputs="lake")).release
    source = make()
    child = subprocess.run([sys.executable, "-c", CAPPED, source], capture_output=True, text=True, check=True)
    status, message = json.loads(child.stdout)
    assert status in ("error", "blocked") and said in message
    assert dr.Lake("lake").release("p") == before


def test_real_files_that_pack_well_are_read():
    rows = table(day=pa.repeat("2026-05-04", 3_000_000), n=pa.repeat(0, 3_000_000))
    pq.write_table(rows, "a.parquet", compression="zstd")
    assert dr.check(dr.Product("p", "a.parquet")).rows == 3_000_000
    assert dr.check(dr.Product("p", deep("a.json", 30))).status != "error"
