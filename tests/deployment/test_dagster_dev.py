"""One `dagster dev`, with its daemon, lives through these tests in order."""

import json
import urllib.request
from pathlib import Path

import dagster as dg
import deltalake
import duckdb
import pytest
from playwright.sync_api import expect, sync_playwright
from support import program

import dataraft_core as dr
from examples.flights.vendor import deliver

pytestmark = pytest.mark.slow

PORTS = ["flights", "flights_warehouse", "flights_partner"]


class Deployment:
    def __init__(self, url, home, eventually):
        self.url, self.home, self.eventually = url, home, eventually
        self.lake = dr.Lake(home / "lake")
        eventually(lambda: self.ask("{ assetNodes { id } }")["assetNodes"])
        self.instance = dg.DagsterInstance.from_config(str(home / "dagster"))

    def ask(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            return json.load(answer)["data"]

    def finished_runs(self, count, **tags):
        def finished():
            runs = self.instance.get_runs(
                dg.RunsFilter(tags={f"dagster/{name}": value for name, value in tags.items()})
            )
            return runs if len(runs) == count and all(run.is_finished for run in runs) else None

        return self.eventually(finished, 120 + 15 * count)

    def materialized(self, run):
        events = self.instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
        return [event.dagster_event.asset_key.to_user_string() for event in events]

    def freshness(self):
        query = """{ assetNodeOrError(assetKey: {path: ["flights"]}) {
            ... on AssetNode { freshnessStatusInfo { freshnessStatus } } } }"""
        return (self.ask(query)["assetNodeOrError"]["freshnessStatusInfo"] or {}).get("freshnessStatus")

    def stop_sensor(self, name):
        sensors = self.ask("{ repositoriesOrError { ... on RepositoryConnection { nodes { sensors { name id } } } } }")
        (found,) = (s["id"] for s in sensors["repositoriesOrError"]["nodes"][0]["sensors"] if s["name"] == name)
        self.ask("mutation($id: String) { stopSensor(id: $id) { __typename } }", id=found)

    def warehouse_rows(self, where):
        with duckdb.connect(self.home / "warehouse.duckdb", read_only=True) as connection:
            return connection.sql(f"SELECT count(*) FROM flights WHERE {where}").fetchall()[0][0]


@pytest.fixture(scope="module")
def dev(home, start, free_port, eventually):
    deliver(home / "inbox", "", "")
    port = free_port()
    start("dagster", "dev", "-f", Path(__file__).with_name("flights_location.py"), "-h", "127.0.0.1", "-p", port)
    deployment = Deployment(f"http://127.0.0.1:{port}", home, eventually)
    with deployment.instance:
        yield deployment


@pytest.fixture
def airports(dev):
    """Published by the browser test, or here if that was skipped."""
    if not dev.lake.releases("airports"):
        dr.run(dr.Product("airports", dr.Csv(dev.home / "inbox/airports.csv", null="NA"), outputs=dev.lake))


def test_materialize_in_a_browser_shows_the_checks(dev):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"))
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.route(lambda url: not url.startswith(dev.url), lambda route: route.abort())
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        page.set_default_timeout(90_000)
        page.goto(f"{dev.url}/assets/airports")
        expect(page.get_by_text("The FAA's airport code")).to_be_visible(timeout=60_000)
        page.get_by_role("button", name="Materialize", exact=False).filter(has_text="Materialize").first.click()
        expect(page.get_by_text("Launched run")).to_be_visible(timeout=60_000)
        dev.eventually(lambda: [run for run in dev.instance.get_runs() if run.is_success])
        page.goto(f"{dev.url}/assets/airports?view=checks")
        for check in ("contract_schema", "contract_types", "contract_key", "contract_values"):
            expect(page.get_by_text(check).first).to_be_visible(timeout=60_000)
        expect(page.get_by_text("Succeeded").first).to_be_visible(timeout=60_000)
    assert dev.lake.release("airports").rows == 1458


@pytest.mark.usefixtures("airports")
def test_a_dropped_file_leads_to_a_run_a_release_a_consumer_and_freshness(dev):
    assert dev.freshness() != "HEALTHY"
    deliver(dev.home / "inbox", "2013-06-06", "2013-06-06")
    (run,) = dev.finished_runs(1, partition="2013-06-06")
    assert (run.is_success, dev.materialized(run), dev.lake.release("flights").rows) == (True, PORTS, 976)
    dev.finished_runs(1, sensor_name="flights_releases")
    (consumer,) = dev.instance.fetch_materializations(dg.AssetKey("departures"), limit=5).records
    assert consumer.asset_materialization.metadata["rows"].value == 976
    dev.eventually(lambda: dev.freshness() == "HEALTHY")
    dev.stop_sensor("flights_releases")


@pytest.mark.usefixtures("airports")
@pytest.mark.parametrize(
    ("day", "rows", "strategy", "reported"),
    [("2013-06-07", 975, "FROM_FAILURE", PORTS), ("2013-06-08", 779, "FROM_ASSET_FAILURE", PORTS[2:])],
)
def test_reexecution_resumes_a_failed_port_with_the_source_gone(dev, day, rows, strategy, reported):
    obstacle = dev.home / f"outbox/flights_{day}.csv"
    obstacle.mkdir(parents=True)
    deliver(dev.home / "inbox", day, day)
    (failed,) = dev.finished_runs(1, partition=day)
    assert (failed.is_success, dev.materialized(failed)) == (False, PORTS[:2])
    release = dev.lake.release("flights")

    obstacle.rmdir()
    (dev.home / f"inbox/flights_{day}.csv").unlink()
    mutation = "mutation($how: ReexecutionParams) { launchRunReexecution(reexecutionParams: $how) { __typename } }"
    dev.ask(mutation, how={"parentRunId": failed.run_id, "strategy": strategy})
    (resumed,) = dev.finished_runs(1, parent_run_id=failed.run_id)
    assert (resumed.is_success, dev.materialized(resumed), dev.lake.release("flights")) == (True, reported, release)
    assert (dev.warehouse_rows(f"flight_date = '{day}'"), len(obstacle.read_text().splitlines())) == (rows, rows + 1)


@pytest.mark.usefixtures("airports")
def test_february_is_one_run_whose_reexecution_redoes_only_what_is_unfinished(dev):
    dev.stop_sensor("flights_deliveries")
    days = deliver(dev.home / "inbox", "2013-02-01", "2013-02-28")
    (dev.home / "inbox/flights_2013-02-20.csv").unlink()
    mutation = """mutation($what: LaunchBackfillParams!) {
        launchPartitionBackfill(backfillParams: $what) { ... on LaunchBackfillSuccess { backfillId } } }"""
    launched = dev.ask(mutation, what={"partitionNames": days, "assetSelection": [{"path": [key]} for key in PORTS]})
    backfill = launched["launchPartitionBackfill"]["backfillId"]
    (run,) = dev.finished_runs(1, backfill=backfill)
    assert sorted(dev.materialized(run)) == sorted(PORTS * 25)
    dev.eventually(lambda: dev.instance.get_backfill(backfill).status.value == "COMPLETED_FAILED")
    before = len(dev.lake.releases("flights"))

    deliver(dev.home / "inbox", "2013-02-20", "2013-02-20")
    mutation = "mutation($how: ReexecutionParams) { launchRunReexecution(reexecutionParams: $how) { __typename } }"
    dev.ask(mutation, how={"parentRunId": run.run_id, "strategy": "FROM_FAILURE"})
    dev.finished_runs(1, parent_run_id=run.run_id)
    assert len(dev.lake.releases("flights")) == before + 1
    query = '{ assetNodeOrError(assetKey: {path: ["flights"]}) { ... on AssetNode { partitionStats { numFailed } } } }'
    assert dev.ask(query)["assetNodeOrError"]["partitionStats"]["numFailed"] == 2
    months = deltalake.DeltaTable(dev.lake.release("flights").uri).to_pyarrow_dataset().to_table(columns=["month"])
    assert months["month"].to_pylist().count(2) == dev.warehouse_rows("month = 2") == 23_337
