"""Erasing people from a year of daily slices, and what the archive costs a run."""

import contextlib
import shutil
import statistics
import tempfile
import time

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.csv

import dataraft_core as dr
from benchmarks.asking import DAYS, sales
from benchmarks.workloads import DATA

PEOPLE, ROWS, RELEASES = 500_000, 5_000, 1_000
EMAILS = pa.array([f"person{number}@example.org" for number in range(PEOPLE)])


def visits(day):
    people = np.random.default_rng(day.toordinal()).integers(0, PEOPLE, ROWS)
    return sales(day, ROWS).append_column("email", EMAILS.take(people))


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def erase_people():
    """Both start from the same deliveries. deltalake's vacuum then deletes every earlier version's files."""
    with tempfile.TemporaryDirectory(dir=DATA) as room, contextlib.chdir(room):
        product = dr.Product("visits", partition_by=dr.Daily("day"), outputs="lake")
        for day in (DAYS * 3)[:RELEASES]:
            dr.run(product, visits(day), business_date=day)
            deltalake.write_deltalake(
                "delta", visits(day), partition_by="day", mode="overwrite", predicate=f"day = '{day}'"
            )
        for name in ("lake", "delta"):
            shutil.copytree(name, f"{name} before")

        def ours(emails):
            assert dr.erase(product, {"email": emails}, by="team:privacy", reason="A request", apply=True).counts

        def theirs(emails):
            table = deltalake.DeltaTable("delta")
            table.delete(f"email IN ({', '.join(map(repr, emails))})")
            table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)

        told = []
        for count in (1, 1_000):
            times = []
            for first in (0, 1_000, 2_000):
                for name in ("lake", "delta"):
                    shutil.rmtree(name)
                    shutil.copytree(f"{name} before", name)
                emails = visits(DAYS[0])["email"][first : first + count].to_pylist()
                times.append((timed(ours, emails), timed(theirs, emails)))
            own, other = map(statistics.median, zip(*times, strict=True))
            told.append(f"{count:,} in {own:.2f} s, against {other:.2f} s for deltalake ({other / own:.2f}x)")
    return ", and ".join(told)


def archive_cost():
    with tempfile.TemporaryDirectory(dir=DATA) as room, contextlib.chdir(room):
        told = []
        for rows in (1_000, 1_000_000):
            times = {False: [], True: []}
            for day in DAYS[:16]:
                pyarrow.csv.write_csv(sales(day, rows), "sales.csv")
                for archive, found in times.items():
                    product = dr.Product(f"sales_{rows}_{archive:d}", "sales.csv", outputs="lake", archive=archive)
                    found.append(timed(dr.run, product))
            without, kept = (statistics.median(found[1:]) for found in times.values())
            told.append(f"{kept:.3f} s against {without:.3f} s for {rows:,} rows ({kept / without - 1:.0%} more)")
    return ", and ".join(told)
