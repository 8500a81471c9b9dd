"""Each pair of features works with each kind of port, or is refused before anything is read."""

import itertools

import pytest
from pairs import FEATURES, Story

import dataraft_core as dr

REFUSED = ("periods", "changes")
PAIRS = [pair for pair in itertools.combinations(FEATURES, 2) if pair != REFUSED]
ALL_BUT = {f"all but {left_out}": [name for name in FEATURES if name != left_out] for left_out in REFUSED}
AS_MANY_AS_GO_TOGETHER = pytest.mark.parametrize("features", ALL_BUT.values(), ids=ALL_BUT)


def files(*suffixes):
    return {suffix: f"out/{{business_date}}.{suffix}" for suffix in suffixes}


@pytest.mark.parametrize("features", PAIRS, ids="-".join)
def test_a_pair_gives_a_lake_a_database_and_a_file_the_same_rows(features, duck):
    Story(features, {"copy": dr.Lake("copy"), "table": dr.Database(duck.url, "parcels"), **files("csv")}).play()


@AS_MANY_AS_GO_TOGETHER
@pytest.mark.slow
def test_all_at_once_with_every_other_kind_of_port(features, sqlite, postgres):
    databases = {db.name: dr.Database(db.url, "parcels") for db in (sqlite, postgres)}
    rds = {} if "periods" in features else {"rds": dr.Rds("rds")}
    Story(features, databases | files("parquet", "jsonl", "json", "xlsx") | rds).play()


@pytest.mark.slow
@AS_MANY_AS_GO_TOGETHER
@pytest.mark.parametrize("dlt_port", ["duckdb"], indirect=True)
def test_all_at_once_through_dlt(features, dlt_port):
    Story(features, {"warehouse": dlt_port()}).play()


def test_periods_and_changes_are_refused_together():
    with pytest.raises(dr.DefinitionError, match="partition_by"):
        Story(REFUSED, {}).define({})


@pytest.mark.parametrize("port", [dr.Rds("rds"), "all.csv"], ids=["rds", "undated file"])
def test_periods_are_refused_for_a_port_that_holds_one_delivery(port):
    with pytest.raises(dr.DefinitionError, match="would erase the other partitions"):
        Story(["periods"], {"copy": port}).play()
