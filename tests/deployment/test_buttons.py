"""The buttons that the manual names, pressed in a browser. One `dagster dev` lives through these tests in order."""

import json
import runpy
import urllib.request
from pathlib import Path

import dagster as dg
import pytest
from playwright.sync_api import expect, sync_playwright
from support import file, program

import dataraft_core as dr

pytestmark = pytest.mark.slow

LOCATION = Path(__file__).with_name("buttons_location.py")


class Browser:
    def __init__(self, page, url, instance, eventually):
        self.page, self.url, self.instance, self.eventually = page, url, instance, eventually

    def open(self, path):
        self.page.goto(self.url + path)
        return self.page

    def run_of(self, press):
        """Press something, and return the run that it starts once that has ended."""
        before = {run.run_id for run in self.instance.get_runs()}
        press()

        def ended():
            # The page's requests are let through only while it is waited for.
            self.page.wait_for_timeout(200)
            runs = (run for run in self.instance.get_runs() if run.execution_plan_snapshot_id)
            return next((run for run in runs if run.is_finished and run.run_id not in before), None)

        return self.eventually(ended, 120)

    def materialize(self, asset, config=None):
        page = self.open(f"/assets/{asset}")
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name="Latest").first.click()
        if config:
            page.get_by_role("dialog").get_by_text("Config", exact=True).click()
            page.get_by_role("button", name="Add config").click()
            page.locator(".CodeMirror").last.evaluate("(editor, text) => editor.CodeMirror.setValue(text)", config)
            page.get_by_role("button", name="Save").last.click()
        return self.run_of(page.get_by_role("button", name="Launch 1 run").click)

    def reexecute(self, run, choice=None):
        button = self.open(f"/runs/{run.run_id}").get_by_role("button", name="Re-execute all")
        if not choice:
            return self.run_of(button.click)
        button.locator("xpath=following::button[1]").click()
        return self.run_of(self.page.get_by_role("menuitem", name=choice).click)

    def shows(self, asset, *counts):
        page = self.open(f"/assets/{asset}?view=partitions")
        for count in counts:
            expect(page.get_by_text(count)).to_be_visible(timeout=60_000)

    def switch_on(self, sensor):
        page = self.open("/automation")
        page.get_by_role("link", name=sensor).click()
        page.get_by_text("Start sensor").or_(page.locator("label:has(input[type=checkbox])")).first.click()


@pytest.fixture(scope="module")
def ui(home, start, free_port, eventually):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    start("dagster", "dev", "-f", LOCATION, "-h", "127.0.0.1", "-p", port)
    eventually(lambda: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5))
    with dg.DagsterInstance.from_config(str(home / "dagster")) as instance, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"))
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        page.set_default_timeout(60_000)
        yield Browser(page, url, instance, eventually)


@pytest.fixture
def project(home, monkeypatch):
    monkeypatch.chdir(home)
    return runpy.run_path(str(LOCATION))


def test_a_port_that_fails_behind_the_products_own_button_is_red_until_a_reexecution(ui, project):
    file("in.csv", "day,kg", f"{project['DAY']},5"), file("out")
    failed = ui.materialize("sales")
    ui.shows("sales_partner", "Failed (1)")
    again = ui.reexecute(failed, "From asset failure")
    assert (failed.is_failure, again.is_failure) == (True, True)
    Path("out").unlink()
    assert ui.reexecute(again, "From failure").is_success
    ui.shows("sales_partner", "Materialized (1)")
    assert len(dr.Lake("lake").releases("sales")) == 1


def test_a_waiver_in_the_dialogs_config_and_the_sync_sensor_rebuilds_the_total(ui, project):
    dr.run(project["totals"], business_date=project["DAY"], upstream=False)
    file("in.csv", "day,kg", f"{project['DAY']},-7")
    blocked = ui.materialize("sales")
    assert ui.reexecute(blocked).is_failure
    ui.shows("sales", "Failed (1)"), ui.shows("sales_partner", "Materialized (1)")
    waiver = {"checks": ["sign"], "digest": dr.log(dr.Lake("lake"))[-1].digest, "by": "team:ops", "reason": "A return"}
    assert ui.materialize("sales", json.dumps({"ops": {"sales": {"config": {"waiver": waiver}}}})).is_success
    assert ui.run_of(lambda: ui.switch_on("dataraft_sync")).is_success
    assert dr.Lake("lake").release("totals").collect()["kg"].to_pylist() == [-7]


def test_a_blocked_and_an_absent_sender_turn_red_without_a_run(ui, project):
    tx, day = project["tx"].replace(outputs="lake"), project["DAY"]
    for shop, kg in (("a", 1), ("b", -1)):
        file(f"tx/{shop}.{day}.csv", "day,kg", f"{day},{kg}")
        dr.run(tx, business_date=day, partition=shop, stop_on_failure=False)
    ui.switch_on("watch")
    partitions = project["defs"].resolve_asset_graph().get(dg.AssetKey("tx")).partitions_def

    def colours():
        ui.page.wait_for_timeout(200)
        found = ui.instance.get_status_by_partition(dg.AssetKey("tx"), partitions.get_partition_keys(), partitions)
        return [status and status.value for status in (found or {}).values()]

    ui.eventually(lambda: colours() == ["MATERIALIZED", "FAILED", "FAILED"], 120)
    ui.open("/assets/tx?view=events").get_by_text(f"{day}|c").first.click()
    expect(ui.page.get_by_text("it has not been delivered").first).to_be_visible(timeout=30_000)
