"""How time and memory grow with rows, releases and products, and what a run costs in Dagster."""

import functools
import itertools
import statistics
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import dataraft_core as dr
from benchmarks import asking, dbt, erasure, history, senders, state, store
from benchmarks.backfill import one_date, quarter_of_flights
from benchmarks.bundles import twenty_members
from benchmarks.cell import Cell, in_fresh_process, measure, median_seconds
from benchmarks.changes import few_scattered, many_deliveries, merging
from benchmarks.contenders import pandera_polars
from benchmarks.pulls import hourly_pull
from benchmarks.workloads import DATA, Workload
from benchmarks.year import year_of_files


def many_rows():
    cells = [Cell(Workload(rows), "parquet", True) for rows in (10_000_000, 100_000_000)]
    for cell in cells:
        in_fresh_process(cell.path)
    small, large = (in_fresh_process(measure, cell, "dataraft", 1) for cell in cells)
    growth = large["seconds"] / small["seconds"]
    return f"{large['seconds']:.1f} s in {large['megabytes']:,.0f} MB: {growth:.1f} times as long as 10 million rows"


def many_releases():
    """A real day of flights, moved to a new date each time, with its key checked across partitions."""
    import pyarrow.compute as pc

    from examples.flights import products, vendor

    text = vendor.daily_files()["2013-06-06"]
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        Path(folder, "day.csv").write_text(text)
        product = dr.Product("flights", dr.Csv(f"{folder}/day.csv", null="NA"), contract=products.flights.contract)
        rows, times = dr.run(product).collect(), []
        execution = dr.ExecutionConfig(workdir=f"{folder}/work")
        product = product.replace(outputs=f"{folder}/lake", partition_by=dr.Daily("flight_date"), execution=execution)
        for shift in map(timedelta, range(1020)):
            day = date(2013, 6, 6) + shift
            moved = rows.set_column(0, "flight_date", [[day] * len(rows)])
            moved = moved.set_column(rows.num_columns - 1, "time_hour", pc.add(rows["time_hour"], shift))
            start = time.perf_counter()
            dr.run(product, moved, business_date=day)
            times.append(time.perf_counter() - start)
    early, late = (1000 * statistics.median(times[at - 20 : at + 20]) for at in (100, 1000))
    return f"{late:.0f} ms at release 1,000 and {early:.0f} ms at release 100: {late / early:.2f} times as long"


def many_products():
    import dagster as dg

    import dataraft_dagster as drd

    template = Workload(0).product.replace(source="orders.csv", outputs="lake")
    products = [template.replace(id=f"p{number}") for number in range(1000)]
    shapes = [(list(built.specs), list(built.check_specs)) for built in map(drd.build_product_assets, products)]

    def bare(specs, checks):
        """The same specs, written by hand."""
        (spec,), key = specs, "dagster/column_schema"
        columns = [
            dg.TableColumn(
                c.name,
                c.type,
                constraints=dg.TableColumnConstraints(c.constraints.nullable, False, c.constraints.other),
            )
            for c in spec.metadata[key].columns
        ]
        own = [
            dg.AssetSpec(
                spec.key, metadata={**spec.metadata, key: dg.TableSchema(columns)}, kinds=spec.kinds, skippable=True
            )
        ]
        checks = [
            dg.AssetCheckSpec(c.name, asset=c.asset_key, description=c.description, blocking=c.blocking) for c in checks
        ]
        return dg.multi_asset(name=specs[0].key.path[0], specs=own, check_specs=checks, can_subset=True)(lambda: None)

    def load(definitions):
        return median_seconds(lambda _: definitions().get_repository_def().load_all_definitions(), 3)

    resources = {"dataraft": drd.DataRaftResource()}
    ours = load(lambda: drd.build_definitions(products))
    theirs = load(lambda: dg.Definitions(list(itertools.starmap(bare, shapes)), resources=resources))
    return f"{ours:.2f} s, against {theirs:.2f} s for the same bare specs: {ours / theirs:.2f} times as long"


def dagster_run():
    """One million rows, from Parquet to Delta, on an instance with SQLite storage."""
    import dagster as dg

    import dataraft_dagster as drd

    workload = Workload(1_000_000)
    product, path = workload.product.replace(source=workload.path()), workload.path()
    names = [name for name in dr.check(product).checks if name.partition(":")[0] not in ("schema", "nonempty", "type")]
    validate = pandera_polars(product)

    def by_hand(folder):
        @dg.asset(
            check_specs=[dg.AssetCheckSpec(name.replace(":", "_"), asset="orders", blocking=True) for name in names]
        )
        def orders():
            counts = validate(path, folder)
            yield dg.MaterializeResult()
            for name in names:
                yield dg.AssetCheckResult(check_name=name.replace(":", "_"), passed=not counts.get(name))

        return orders

    def timed(assets):
        def run(folder):
            resource = drd.DataRaftResource(workdir=str(folder / "work"), lake=str(folder / "lake"))
            quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
            dg.materialize([assets(folder)], quiet, instance, {"dataraft": resource})

        with dg.instance_for_test() as instance:
            return median_seconds(run, 5)

    ours, theirs = timed(lambda _: drd.build_product_assets(product)), timed(by_hand)
    return f"{ours:.2f} s, against {theirs:.2f} s with {len(names)} pandera checks: {theirs / ours:.1f} times as fast"


TRIALS = {
    **{f"History on {name.replace('_', ' ')}": functools.partial(history.trial, name) for name in history.TABLES[::-1]},
    "Drafts from one day": history.drafts,
}
STUDIES = {
    "SQL on a year of 20,000 rows a day": asking.sql_on_a_year,
    "A preview of one changed product among 40": asking.preview_of_one,
    "Erasing people from 365 slices and 1,000 releases": erasure.erase_people,
    "A run of a CSV file with the archive": erasure.archive_cost,
    "A dbt project of 63 models": dbt.builds,
    "The state of 200 products with a year each, on S3": state.state_of_many,
    "100 million rows, Parquet to a release": many_rows,
    "Publishing one day after 1,000 releases": many_releases,
    "A small run on S3 after 10 releases": functools.partial(store.small_run, 10),
    "A small run on S3 after 1,000 releases": functools.partial(store.small_run, 1000),
    "A pull on S3 that finds nothing": store.empty_pull,
    "The log's checkpoints, once cleaned": store.checkpoints,
    "10,000 changes to 10 million rows, recent keys": functools.partial(merging, "recent"),
    "10,000 changes to 10 million rows, scattered keys": functools.partial(merging, "scattered"),
    "10,000 changes to 10 million rows, UUID keys": functools.partial(merging, "UUID"),
    "100 scattered updates to 2 million rows": few_scattered,
    "An hourly pull from PostgreSQL": hourly_pull,
    "Small deliveries of changes": many_deliveries,
    "A bundle of 20 members of 1,000 rows": functools.partial(twenty_members, 1_000),
    "A bundle of 20 members of 100,000 rows": functools.partial(twenty_members, 100_000),
    "One date of 200 senders": senders.one_date_of_all,
    "One more delivery after 200 senders and 90 days": senders.one_more_delivery,
    "History's cost on 10 million rows": history.cost,
    "Loading 1,000 products in Dagster": many_products,
    "A Dagster run of the orders product": dagster_run,
    "A quarter of flights as a Dagster backfill": quarter_of_flights,
    "A year of flights from the command line": year_of_files,
    "One date through dagster asset materialize": one_date,
}
