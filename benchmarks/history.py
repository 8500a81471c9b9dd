"""The history rule: its alarms and catches beside two rebuilt baselines, its cost, and how drafts fare."""

import contextlib
import functools
import statistics
import tempfile
import time
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

import dataraft_core as dr
from benchmarks import history_tables
from benchmarks.workloads import DATA, Workload
from dataraft_core.config.draft import draft
from dataraft_core.config.file_set import file_set
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.history.profile import Delivered, Profile
from dataraft_core.history.replay import planted_in, replay

UNSEEN = ("hotel_bookings", "births", "pet_licences", "groceries")
"""These were first tried after the method was fixed. To change it with them in view, add others."""
SEEN = ("flights", "weather", "police_stops", "virus_tests", "clumps", "growth", "seasons", "few_rows", "many_columns")
TABLES = (*UNSEEN, *SEEN)
_IN_THE_USA = ("flights", "weather", "police_stops", "births", "pet_licences", "groceries")
LEARNING_DAYS, PLANTED = 28, 40


def trial(name):
    """Of flights only the second half is judged, since the rule's constants were chosen on the first."""
    days = getattr(history_tables, name)()
    calendar = dr.Calendar(country="US") if name in _IN_THE_USA else dr.Calendar()
    lake = dr.Output("lake", dr.SLA("08:00", working_days_after=1, calendar=calendar))
    product = dr.Product(name, partition_by=dr.Daily("date"), outputs=lake)
    deliveries = [
        Delivered(Profile.of(rows, rows.num_rows), day, str(day), False, False, functools.partial(Delivery.of, rows))
        for day, rows in days.items()
    ]
    first = list(days).index(date(2013, 7, 1)) if name == "flights" else LEARNING_DAYS
    replayed = list(replay(product, (), deliveries, len(days) - first, PLANTED, blocking=False))
    ours = dr.Backtest.of(name, replayed)
    said = [
        f"{len(ours.alarms)} of {ours.judged} days warned, {len(ours.blocked)} blocked",
        f"{ours.caught(True):.0%} gross ({ours.caught(True, True):.0%} blocked), {ours.caught(False):.0%} subtle",
    ]
    planted = {first + n: planted_in(product, (), deliveries, first + n) for n, day in enumerate(replayed) if day.tried}
    summaries = [_summary(rows) for rows in days.values()]
    faults = [(number, fault.is_gross, _summary(fault.rows)) for number in planted for fault, _ in planted[number]]
    for peer, alarms in (("Elementary", _elementary), ("Deequ", _deequ)):
        warned = sum(alarms(summaries[:number], summaries[number]) for number in range(first, len(days)))
        gross, subtle = (
            np.mean([alarms(summaries[:number], summary) for number, is_gross, summary in faults if is_gross == kind])
            for kind in (True, False)
        )
        said.append(f"{peer} {warned} days, {gross:.0%} gross, {subtle:.0%} subtle")
    return "; ".join(said)


def _summary(rows):
    """The rows, and each column's share of nulls, extremes, mean and spread. Text is measured by its length."""
    found = {"rows": rows.num_rows}
    for name in rows.column_names:
        cells = pc.utf8_length(rows[name]) if rows[name].type == pa.string() else rows[name]
        found[name, "nulls"] = cells.null_count / rows.num_rows
        if not pa.types.is_temporal(cells.type) and name not in ("id", "year", "month", "day"):
            found |= {(name, each.__name__): each(cells).as_py() for each in (pc.min, pc.max, pc.mean, pc.stddev)}
    return {key: value for key, value in found.items() if value is not None}


def _beyond_three_deviations(baseline, summary):
    values = np.array([[each.get(key, np.nan) for key in summary] for each in baseline], float)
    known = np.ma.masked_invalid(values)
    distance = np.abs(np.array(list(summary.values())) - known.mean(axis=0))
    return bool((distance > 3 * known.std(axis=0, ddof=1) + 1e-9).filled(False).any())


def _elementary(earlier, summary):
    """Its default: 14 days, of which the judged one is the last."""
    return _beyond_three_deviations([*earlier[-13:], summary], summary)


def _deequ(earlier, summary):
    """Its online normal strategy: all earlier days."""
    return _beyond_three_deviations(earlier, summary)


def drafts():
    """Each table's first day is saved as CSV and drafted, and each later day's file is checked against that."""
    said = []
    for name in ("flights", "weather", "seasons", "few_rows"):
        days = getattr(history_tables, name)()
        with tempfile.TemporaryDirectory(dir=DATA) as folder, contextlib.chdir(folder):
            for day, rows in days.items():
                pacsv.write_csv(rows, f"{name}_{day}.csv")
            first, *later = days
            files = file_set([f"{name}_{first}.csv"])
            product = draft(name, dr.Csv(files.path), files=files).product
            blocked = sum(not dr.check(product, business_date=day).ok for day in later)
        said.append(f"{name} {blocked} of {len(later)}")
    return "Later days blocked: " + ", ".join(said)


def cost():
    """10 million rows of Parquet to a release, after 30 earlier releases, in turn with the rule and without."""
    large, times = Workload(10_000_000), {"without": [], "with": []}
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        plain = large.product.replace(outputs=f"{folder}/lake", execution=dr.ExecutionConfig(workdir=f"{folder}/work"))
        products = {"without": plain, "with": plain.replace(rules={**plain.rules, "usual": dr.History()})}
        for _ in range(30):
            dr.run(products["with"], Workload(10_000).path())
        for _ in range(6):
            for way, product in products.items():
                start = time.perf_counter()
                dr.run(product.replace(outputs=f"{folder}/plain") if way == "without" else product, large.path())
                times[way].append(time.perf_counter() - start)
    without, with_rule = (statistics.median(found[1:]) for found in times.values())
    return f"{with_rule:.2f} s, against {without:.2f} s without it: {with_rule / without - 1:.0%} more"
