"""`Each`, lookbacks and every kind of period as Dagster's own partitions."""

from datetime import UTC, datetime

import dagster as dg
import pyarrow as pa
import pytest
from dagster_support import QUIET, Location, between, colours, failure, metadata
from sender_support import CONTRACT, drop, in_lake, may, send, triples, tx
from support import file, table

import dataraft_core as dr
import dataraft_dagster as drd

DAYS = dr.Daily("day", start="2026-05-01", end="2026-05-10")
ARRIVAL = {"quiet_seconds": 0}


@pytest.fixture
def instance():
    with dg.instance_for_test() as made:
        yield made


def spec_of(product):
    return next(iter(drd.build_product_assets(product).specs))


def asked_for(consumer, key):
    """The partitions of the input on which one of a consumer's depends."""
    graph = Location(consumer).defs.resolve_asset_graph()
    [upstream] = consumer.upstream
    own, theirs = (graph.get(dg.AssetKey(each.id)).partitions_def for each in (consumer, upstream))
    mapping = graph.get_partition_mapping(dg.AssetKey(consumer.id), dg.AssetKey(upstream.id))
    found = mapping.get_upstream_mapped_partitions_result_for_partitions(
        own.subset_with_partition_keys([key]), own, theirs
    )
    return sorted(found.partitions_subset.get_partition_keys())


def test_each_sender_and_date_is_a_partition_with_its_own_checks(sqlite):
    location = Location(tx(period=DAYS, outputs={"lake": dr.Output("lake", dr.SLA("08:00")), "db": sqlite()}))
    drop("a", 4, 1), drop("b", 4, 2, kg=-1)
    good, bad = (location.run("tx", "tx_db", day=f"2026-05-04|{shop}") for shop in "ab")
    assert (good.success, colours(bad)["contract_values"], in_lake()) == (True, "red", [("a", 4, 1)])
    assert {check.partition for check in good.get_asset_check_evaluations()} == {"2026-05-04|a"}
    assert "tx for b on 2026-05-04 is blocked" in failure(bad).description
    sqlite.sql("DELETE FROM t")
    assert location.run("tx_db", day="2026-05-04|a").success
    assert location.run(selection=dg.AssetSelection.all_asset_checks()).success


def test_a_backfill_goes_on_past_a_sender_that_fails():
    location = Location(tx(period=DAYS))
    drop("a", 4, 1), drop("a", 6, 2)
    run = location.run("tx", tags=between("2026-05-04|a", "2026-05-06|a"))
    assert [event.partition for event in run.get_asset_materialization_events()] == ["2026-05-04|a", "2026-05-06|a"]
    assert failure(run).metadata["periods"].value == {"a on 2026-05-05": "missing"}


def test_alone_it_is_static_and_a_range_of_values_is_one_run():
    product = dr.Product("tx", "in/{shop}.csv", contract=CONTRACT, partition_by=dr.Each("shop", ["a", "b c"]))
    file("in/a.csv", "id,day,kg", "1,2026-05-04,1"), file("in/b c.csv", "id,day,kg", "2,2026-05-04,1")
    assert spec_of(product).partitions_def == dg.StaticPartitionsDefinition(["a", "b c"])
    assert Location(product).run("tx", tags=between("a", "b c")).success
    assert in_lake() == [("a", 4, 1), ("b c", 4, 2)]


def test_the_sensor_adds_a_new_sender_and_runs_each_file_once(instance):
    product = tx(None, period=DAYS)
    location = Location(product, instance, sensors=[drd.delivery_sensor(product, **ARRIVAL)])
    send(product, "old", 3, 9)
    drop("a", 4, 1), drop("O'Brien, Ltd", 4, 2), drop("x|y", 4, 3)
    location.tick("tx_deliveries")
    assert sorted(location.run_requested("tx_deliveries")) == [
        ("2026-05-04|O'Brien, Ltd", True),
        ("2026-05-04|a", True),
    ]
    assert "'x|y' cannot name a partition" in location.tick("tx_deliveries").skip_message
    events = location.tick("dataraft_releases").asset_events
    assert [event.partition for event in events if isinstance(event, dg.AssetMaterialization) and event.partition] == [
        "2026-05-03|old"
    ]
    assert sorted(location.instance.get_dynamic_partitions("tx_shop")) == ["O'Brien, Ltd", "a", "old"]


def test_a_teams_own_definitions_are_taken(instance):
    stores = dg.DynamicPartitionsDefinition(name="stores")
    theirs = dg.MultiPartitionsDefinition({"a_store": stores, "when": dg.DailyPartitionsDefinition("2026-05-01")})
    product = tx(None)
    copy = dr.Product("copy", dr.Input(product, lookback=1, partial=True), partition_by=product.partition_by)
    copy = copy.replace(transform="SELECT * FROM input WHERE day = $business_date")
    location = Location([], instance)
    location.defs = dg.Definitions(
        assets=[drd.build_product_assets(each, partitions_def=theirs) for each in (product, copy)],
        sensors=[drd.delivery_sensor(product, **ARRIVAL), drd.inputs_sensor(copy)],
        resources=location.defs.resources,
    )
    dg.Definitions.validate_loadable(location.defs)
    drop("a", 4, 1)
    location.tick("tx_deliveries")
    assert location.run_requested("tx_deliveries") == location.run_requested("copy_inputs") == [("a|2026-05-04", True)]
    assert (in_lake("copy"), location.instance.get_dynamic_partitions("stores")) == ([("a", 4, 1)], ["a"])


@pytest.mark.parametrize(
    ("product", "partitions", "message"),
    [
        (tx(), dg.DailyPartitionsDefinition("2026-05-01"), "must be those of its partition_by"),
        (tx(partition_by=dr.Each("shop", ["a"])), dg.StaticPartitionsDefinition(["a", "z"]), "'z' is no shop"),
        (dr.Product("p", "a.csv"), dg.DynamicPartitionsDefinition(name="any"), r"Each\(...\)"),
        (dr.Product("p", "a.csv"), dg.StaticPartitionsDefinition(["eu", "us"]), "other values Each"),
        (tx(["a,b"]), None, "no comma in a partition, unlike in 'a,b'"),
    ],
)
def test_partitions_that_are_not_the_products_are_refused_as_it_loads(product, partitions, message):
    with pytest.raises(dr.DefinitionError, match=message):
        drd.build_product_assets(product, partitions_def=partitions)


@pytest.mark.parametrize(
    ("period", "keys"),
    [
        (dr.Quarterly("day", "2026-Q1", "2026-Q2"), ["2026-01-01", "2026-04-01"]),
        (dr.Yearly("day", "2024-04-01", "2025-04-01", starts_in=4), ["2024-04-01", "2025-04-01"]),
        (dr.Weekly("day", "2026-05-03", "2026-05-10", starts_on="sunday"), ["2026-05-03", "2026-05-10"]),
        (
            dr.Hourly("day", "2026-05-04T10:00+05:30", "2026-05-04T11:00+05:30", "Asia/Kolkata"),
            ["2026-05-04-04:30", "2026-05-04-05:30"],
        ),
    ],
)
def test_every_kind_of_period(period, keys):
    product = dr.Product("p", lambda business_date: table(day=[business_date]), partition_by=period)
    assert spec_of(product).partitions_def.get_partition_keys() == keys
    assert Location(product).run("p", day=keys[1]).success
    assert dr.Lake("lake").release("p").partitions() == [period.end]


def test_a_lookback_is_a_partition_mapping():
    senders, plain = tx(period=DAYS), dr.Product("plain", "in.csv", partition_by=DAYS)
    other = [DAYS.replace(column="when"), senders.each]

    def consumer(source, partition_by):
        return dr.Product("consumer", source, partition_by=partition_by)

    assert asked_for(consumer(dr.Input(plain, lookback=2), DAYS), "2026-05-04") == [
        "2026-05-02",
        "2026-05-03",
        "2026-05-04",
    ]
    assert asked_for(consumer(dr.Input(senders, lookback=1), other), "a|2026-05-04") == ["2026-05-03|a", "2026-05-04|a"]
    assert asked_for(consumer(senders, other), "a|2026-05-04") == ["2026-05-04|a"]
    assert asked_for(consumer(senders, DAYS), "2026-05-04") == ["2026-05-04|a", "2026-05-04|b"]
    assert len(asked_for(consumer(senders, senders.each), "a")) == 10
    assert asked_for(consumer(plain, senders.partition_by), "2026-05-04|a") == ["2026-05-04"]


def test_an_asset_gets_exactly_the_slices_that_its_mapping_asks_for():
    product, seen = tx(["a", "b", "c"], period=DAYS, each={"until": {"c": "2026-05-01"}}), []
    partitions = spec_of(product).partitions_def

    @dg.asset(partitions_def=partitions)
    def one(tx: pa.Table) -> None:
        seen.append(triples(tx))

    @dg.asset(partitions_def=partitions.get_partitions_def_for_dimension("day"))
    def date(tx: pa.Table) -> None:
        seen.append(triples(tx))

    location = Location(product, assets=[one, date])
    send(product, "a", 4, 1), send(product, "b", 4, 2), send(product, "a", 5, 3)
    asked = [("one", "2026-05-04|b"), ("date", "2026-05-04"), ("date", "2026-05-05"), ("one", "2026-05-04|c")]
    assert [location.run(name, day=key).success for name, key in asked] == [True, True, False, False]
    assert seen == [[("b", 4, 2)], [("a", 4, 1), ("b", 4, 2)]]


def test_a_schedule_runs_each_sender_that_is_due():
    product = tx(None, period=DAYS)
    location = Location(product, schedules=[drd.product_schedule(product, "0 7 * * *")])
    send(product, "a", 3, 1), drop("new", 4, 2)
    repository, at = location.defs.get_repository_def(), datetime(2026, 5, 4, 7, tzinfo=UTC)
    with dg.instance_for_test() as instance:
        context = dg.build_schedule_context(instance, at, repository_def=repository, resources=location.defs.resources)
        requests = repository.get_schedule_def("tx_schedule").evaluate_tick(context).run_requests
    assert [request.partition_key for request in requests] == ["2026-05-04|a", "2026-05-04|new"]


def test_a_correction_runs_again_each_published_day_that_looks_back_to_it():
    product = tx(period=DAYS)
    count = "SELECT $business_date AS day, count(*) AS n FROM input"
    totals = dr.Product("totals", dr.Input(product, lookback=1, partial=True), transform=count, partition_by=DAYS)
    location = Location(totals, sensors=[drd.inputs_sensor(totals)])

    def arrive(shop, day, id):
        drop(shop, day, id)
        assert location.run("tx", day=f"{may(day)}|{shop}").success
        return [key for key, _ in location.run_requested("totals_inputs")]

    assert [arrive("a", 1, 1), arrive("a", 2, 2)] == [["2026-05-01"], ["2026-05-02"]]
    assert arrive("b", 1, 3) == ["2026-05-01", "2026-05-02"]
    assert (
        metadata(location.run("totals", day="2026-05-02"), "totals")["gaps"] == "tx had not published b on 2026-05-02."
    )


def test_checks_on_a_teams_own_asset_know_their_sender():
    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(["a", "b"]))
    def rows() -> pa.Table:
        return table(id=[1], day=[may(4)], shop=["a"], kg=[1])

    checks = drd.build_contract_checks(rows, dr.Product("tx", contract=CONTRACT, partition_by=dr.Each("shop")))
    runs = [dg.materialize([rows, checks], QUIET, partition_key=key, raise_on_error=False) for key in "ab"]
    assert [colours(run)["contract_delivery"] for run in runs] == ["green", "red"]
