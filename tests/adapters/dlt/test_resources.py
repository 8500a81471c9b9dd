"""dlt resources as sources."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import dlt
import pytest
from dlt.sources.rest_api import rest_api_source
from support import table

import dataraft_core as dr

CONTRACT = dr.Contract({"id": "int64", "updated": "timestamptz"}, key="id")


def pulling(source, lake, contract=CONTRACT):
    return dr.Product("p", source, contract=contract, changes=dr.Changes("updated"), outputs=lake)


def ids(lake):
    return sorted(lake.release("p").collect()["id"].to_pylist())


@pytest.fixture
def api():
    rows, asked = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.extend(parse_qs(urlsplit(self.path).query)["since"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(rows).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", rows, asked
        server.shutdown()


def test_the_rest_client_asks_from_the_cursor_and_loses_no_row_of_another_zone(api, lake):
    address, rows, asked = api
    since = {"start_param": "since", "cursor_path": "updated", "initial_value": "2026-01-01T00:00:00Z"}
    tickets = {"name": "tickets", "endpoint": {"path": "t", "paginator": "single_page", "incremental": since}}
    product = pulling(rest_api_source({"client": {"base_url": address}, "resources": [tickets]}), lake)
    rows[:] = [{"id": 1, "updated": "2026-05-04T10:00:00Z"}]
    dr.run(product)
    rows[:] = [{"id": 2, "updated": "2026-05-04T06:00:00-05:00"}, {"id": None, "updated": "2026-05-04T12:00:00Z"}]
    assert dr.run(product, stop_on_failure=False).status == "blocked"
    del rows[1]
    dr.run(product)
    assert asked == ["2026-01-01T00:00:00Z", "2026-05-04T09:55:00Z", "2026-05-04T09:55:00Z"]
    assert ids(lake) == [1, 2]


@pytest.mark.parametrize("as_arrow", [False, True])
def test_an_incremental_starts_at_the_cursor_whatever_a_pipeline_remembers(lake, tmp_path, as_arrow):
    starts, rows = [], [{"id": 1, "updated": 5000}]

    @dlt.resource(primary_key="id")
    def events(updated=dlt.sources.incremental("updated", 0, range_start="open")):  # noqa: B008
        starts.append(updated.start_value)
        yield table(**{name: [row[name] for row in rows] for name in rows[0]}) if as_arrow else rows

    pipeline = dlt.pipeline("theirs", str(tmp_path / "pipelines"), destination="duckdb")
    pipeline.extract(events)
    product = pulling(events, lake, dr.Contract({"id": "int64", "updated": "int64"}, key="id"))
    dr.run(product)
    rows.append({"id": 2, "updated": 5000})
    dr.run(product)
    pipeline.deactivate()
    assert starts == [0, 0, 4000]
    assert ids(lake) == [1, 2]


def test_a_resource_gets_the_parameters_that_it_names(lake):
    @dlt.resource
    def day(business_date):
        yield [{"day": business_date}]

    assert str(dr.check(dr.Product("p", day), business_date="2026-05-04").collect()["day"][0]) == "2026-05-04"


def test_a_file_that_a_resource_misses_makes_the_run_missing():
    @dlt.resource
    def late():
        yield from open("absent")  # noqa: PTH123, SIM115

    assert dr.check(dr.Product("p", late)).status == "missing"


def test_a_source_with_several_resources_asks_for_one():
    source = dlt.source(lambda: [dlt.resource([{"a": 1}], name=name) for name in ("one", "two")], name="both")()
    with pytest.raises(dr.DefinitionError, match="one, two"):
        dr.run(dr.Product("p", source, outputs="lake"))
    assert dr.check(dr.Product("p", source.two)).rows == 1


@pytest.mark.parametrize(
    ("example", "start"),
    [
        ("2020-01-01 00:00:00+01:00", "2026-05-04 10:55:00+01:00"),
        ("2020-01-01T00:00:00.000Z", "2026-05-04T09:55:00.500Z"),
        ("2026-05-04T09:58:00Z", "2026-05-04T09:58:00Z"),
        ("2020-01-01", "2026-05-03"),
    ],
)
def test_the_cursor_is_spelled_like_the_initial_value(lake, example, start):
    starts = []

    @dlt.resource
    def events(updated=dlt.sources.incremental("updated", example, on_cursor_value_missing="exclude")):  # noqa: B008
        starts.append(updated.start_value)
        yield [{"id": 1, "updated": "2026-05-04T10:00:00.5Z"}, {"id": 2, "updated": None}]

    assert [dr.run(pulling(events, lake)).status for _ in range(2)] == ["published", "cached"]
    assert starts == [example, start]


@pytest.mark.parametrize(("options", "said"), [({}, "needs an initial_value"), ({"lag": 5}, "Give the lag to Changes")])
def test_an_incremental_that_could_not_take_the_cursor_is_refused_at_the_first_run(lake, options, said):
    events = dlt.resource([{"id": 1}], name="events", incremental=dlt.sources.incremental("updated", **options))
    with pytest.raises(dr.DefinitionError, match=said):
        dr.run(pulling(events, lake))


def test_a_resource_gets_its_own_secret(monkeypatch):
    @dlt.resource(section="crm")
    def contacts(key=dlt.secrets.value):
        yield [{"key": key}]

    monkeypatch.setenv("SOURCES__CRM__KEY", "general")
    monkeypatch.setenv("SOURCES__CRM__CONTACTS__KEY", "own")
    assert dr.check(dr.Product("p", contacts)).collect()["key"].to_pylist() == ["own"]
