import json

import dlt
import jsonschema
import pytest
import referencing
from support import Breakable, file, public_data, table

import dataraft_core as dr
from dataraft_core.adapters.catalogs.openlineage_events import dataset_name

CONTRACT = dr.Contract({"id": dr.Column("int64", description="The order"), "kg": dr.Column("int64", min=0)}, key="id")


def orders(server, **changes):
    product = dr.Product("orders", table(id=[1, 2], kg=[5, 7]), contract=CONTRACT, outputs=dr.Lake("lake"))
    return product.replace(**{"catalogs": dr.OpenLineage(server.url), **changes})


def names(datasets):
    return [(dataset["namespace"], dataset["name"]) for dataset in datasets]


def kinds(server):
    return [event["eventType"] for event in server.events]


def test_a_publication_is_a_start_and_a_complete_with_the_release(server, tmp_path):
    result = dr.run(orders(server, source=file("in.csv", "id,kg", "1,5", "2,7")))
    start, end = server.events
    assert kinds(server) == ["START", "COMPLETE"]
    assert start["run"]["runId"] == end["run"]["runId"] and start["eventTime"] < end["eventTime"]
    assert names(end["inputs"]) == [("file", str(tmp_path / "in.csv"))]
    (output,) = end["outputs"]
    assert (output["name"], output["facets"]["version"]["datasetVersion"]) == (result.release.uri, result.release.id)
    assert [(one["name"], one["type"]) for one in output["facets"]["schema"]["fields"]] == [
        ("id", "int64"),
        ("kg", "int64"),
    ]
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 2


def test_every_event_and_facet_validates_against_the_published_schemas(server):
    folder = public_data("openlineage")
    schemas = [json.loads(path.read_text()) for path in [folder / "OpenLineage.json", *folder.glob("facets/*.json")]]
    registry = referencing.Registry().with_contents((schema["$id"], schema) for schema in schemas)
    files = {schema["$id"].rpartition("/")[2]: schema["$id"] for schema in schemas}

    def validate(instance, url):
        """The client may name a later revision of a facet than the one at hand."""
        reference = files[url.partition("#")[0].rpartition("/")[2]] + "#" + url.partition("#")[2]
        checker = jsonschema.FormatChecker()
        jsonschema.Draft202012Validator({"$ref": reference}, registry=registry, format_checker=checker).validate(
            instance
        )

    base = orders(server, owner="team:ops", description="Orders")
    dr.run(
        base.replace(id="heavy", source=base, transform="SELECT id, kg * 2 AS kg FROM input"),
        business_date="2026-05-04",
    )
    dr.run(base, data=table(id=[1], kg=[-1]), stop_on_failure=False)
    dr.run(base, data="absent.csv", stop_on_failure=False)
    seen = set()
    for event in server.events:
        validate(event, event["schemaURL"])
        for part in (event["run"], event["job"], *event["inputs"], *event["outputs"]):
            for key, facet in (part.get("facets", {}) | part.get("outputFacets", {})).items():
                validate(facet, facet["_schemaURL"])
                seen.add(key)
    assert kinds(server)[1::2] == ["COMPLETE", "COMPLETE", "FAIL", "FAIL"]
    assert seen >= {
        "schema",
        "version",
        "columnLineage",
        "dataQualityAssertions",
        "test",
        "errorMessage",
        "nominalTime",
    }


@pytest.mark.parametrize(
    "port", [None, dr.Lake("lake"), dr.Csv("out_{business_date}.csv"), dr.Database("duckdb:///w.duckdb", table="t")]
)
def test_a_consumer_s_input_is_the_producer_s_port(server, port):
    base = orders(server, outputs=port)
    consumer = dr.Product(
        "double",
        base,
        transform="SELECT id + kg AS total, id FROM input",
        rules={"known": dr.Reference("id", to=base)},
        catalogs=base.catalogs,
    )
    dr.run(consumer, business_date="2026-05-04")
    made, used = server.events[1::2]
    assert names(used["inputs"]) == names(made["outputs"]) != []
    origins = used["outputs"][0]["facets"]["columnLineage"]["fields"]["total"]["inputFields"]
    assert (names(origins), [origin["field"] for origin in origins]) == (names(made["outputs"]) * 2, ["id", "kg"])


def test_a_later_port_joins_up_with_whoever_reads_its_file(server):
    base = orders(server, outputs={"lake": dr.Lake("lake"), "partner": "out.csv"})
    dr.run(base)
    dr.run(dr.Product("reader", "./out.csv", catalogs=base.catalogs))
    assert names(server.events[3]["inputs"]) == names(server.events[1]["outputs"])[1:]


def test_only_a_check_that_passed_looks_green(server):
    rules = {"light": dr.Rule("kg < 6", action="warn"), "even": "kg % 2 = 0", "fine": "id > 0"}
    product = orders(server, rules=rules)
    blocked = dr.run(product, stop_on_failure=False)
    assert (kinds(server)[-1], server.events[-1]["outputs"]) == ("FAIL", [])
    dr.run(product, waiver=dr.Waiver("even", digest=blocked.digest, by="team:ops", reason="odd is fine"))
    found = server.events[-1]["outputs"][0]["facets"]["dataQualityAssertions"]["assertions"]
    assert {one["name"]: one["params"]["status"] for one in found if not one["success"]} == {
        "light": "warning",
        "even": "waived",
    }

    result = dr.run(product.replace(rules={**rules, "crash": lambda rows: 1 / 0}), stop_on_failure=False)
    tests = {test["name"]: test for test in server.events[-1]["run"]["facets"]["test"]["tests"]}
    assert [(tests[name]["status"], tests[name]["severity"]) for name in ("crash", "even", "light", "fine")] == [
        ("fail", "error"),
        ("fail", "error"),
        ("fail", "warn"),
        ("pass", "error"),
    ]
    result = dr.run(product, data=table(id=[1]), stop_on_failure=False)
    skipped = {name for name, check in result.checks.items() if check.status == "skipped"}
    assert (
        {one["name"] for one in server.events[-1]["run"]["facets"]["test"]["tests"] if one["status"] == "skip"}
        == skipped
        != set()
    )


def test_a_retry_is_a_run_of_its_own_so_that_nothing_follows_a_terminal_event(server):
    partner = Breakable(dr.Csv("out.csv"))
    product = orders(server, outputs={"lake": dr.Lake("lake"), "partner": partner})
    result = dr.run(product, stop_on_failure=False)
    partner.broken = False
    dr.retry_ports(product, result.run_id)
    dr.run(product)
    assert kinds(server)[:4] == ["START", "FAIL", "START", "COMPLETE"]
    assert [len(event["outputs"]) for event in server.events[1:4:2]] == [1, 2]
    ids = [event["run"]["runId"] for event in server.events]
    assert ids[0::2] == ids[1::2]
    assert len(set(ids)) == 3
    for end in server.events[1:4:2]:
        assert {"key": "run_id", "value": result.run_id, "source": "DATARAFT"} in end["run"]["facets"]["tags"]["tags"]


def test_a_record_that_was_half_sent_is_resent_as_the_same_events(server, monkeypatch):
    product = orders(server)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="503"):
        patch.setattr(server, "answer", lambda method, path, body: (200 if body["eventType"] == "START" else 503, None))
        dr.run(product)
    assert dr.resend_catalogs(product) == 0
    assert len(server.events) == 4 and server.events[:2] == server.events[2:]


def test_a_path_in_the_address_is_kept(server):
    dr.run(orders(server, catalogs=dr.OpenLineage(f"{server.url}/proxy", namespace="shop")))
    assert {(path, body["job"]["namespace"]) for _, path, body in server.requests} == {
        ("/proxy/api/v1/lineage", "shop")
    }


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("/data/a b.csv", ("file", "/data/a b.csv")),
        ("s3://bucket/lake/orders", ("s3://bucket", "lake/orders")),
        ("postgresql://db/shop/public.orders", ("postgres://db:5432", "shop.public.orders")),
        ("duckdb:////data/w.duckdb/main.orders", ("duckdb", "/data/w.duckdb/main.orders")),
    ],
)
def test_datasets_are_named_by_the_conventions(address, name):
    assert dataset_name(address) == name


def test_azure_is_named_with_its_account():
    lake = dr.Lake("az://data/lake", storage_options={"AZURE_STORAGE_ACCOUNT_NAME": "acme"})
    (location,) = lake.locations(dr.Context("", "orders", None)).values()
    assert dataset_name(f"{location}/lake/orders") == ("abfss://data@acme.dfs.core.windows.net", "lake/orders")


@pytest.mark.parametrize(
    ("kind", "login", "name"),
    [
        ("postgres", "postgresql://u:p@db/shop", ("postgres://db:5432", "shop.raw.orders")),
        ("snowflake", "snowflake://u:p@acme-test/shop", ("snowflake://acme-test", "SHOP.raw.orders")),
        ("sqlalchemy", "mysql+pymysql://u:p@db/shop", ("mysql://db:3306", "raw.orders")),
        (
            "redshift",
            "postgresql://u:p@main.abc.eu-west-1.redshift.amazonaws.com:5439/shop",
            ("redshift://main.eu-west-1:5439", "shop.raw.orders"),
        ),
    ],
)
def test_a_warehouse_is_named_by_the_conventions_with_no_connection(kind, login, name):
    port = dr.Dlt(getattr(dlt.destinations, kind)(login), dataset="raw", table="orders")
    (location,) = port.locations(dr.Context("", "orders", None)).values()
    assert dataset_name(location) == name


def test_a_dlt_port_has_the_name_that_a_reader_of_its_database_gives_it(server):
    dr.run(orders(server, outputs=dr.Dlt(dlt.destinations.duckdb("w.duckdb"), dataset="raw", table="orders")))
    written = names(server.events[-1]["outputs"])
    dr.run(orders(server, source=dr.Database("duckdb:///w.duckdb", table="raw.orders")))
    assert names(server.events[-1]["inputs"]) == written
