"""A project file says when each product runs and where alerts go, and then runs by itself."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest
from dagster_support import Location
from support import file

import dataraft_core as dr
import dataraft_dagster as drd

PROJECT = """
alerts:
  - webhook: ${HOOK}/slack/secret
  - {webhook: "${HOOK}/teams/secret", format: teams}
products:
  orders:
    source: in/orders_{business_date}.csv
    partition_by: {column: day, start: 2026-05-07, end: 2026-05-11, calendar: {country: US}}
    outputs: {lake: {lake: lake, sla: {available_by: "08:00", working_days_after: 1}}}
    runs: [{on_arrival: {quiet_seconds: 0}}, {schedule: "0 7 * * *"}]
  lines:
    source: in/lines_{business_date}.csv
    rules: {ordered: {reference: id, to: orders}, counted: id > 0}
    partition_by: {column: day, start: 2026-05-07}
    runs: {on_arrival: {quiet_seconds: 0}}
  weeks:
    source: orders
    partition_by: {column: day, every: week, start: 2026-05-04}
    runs: after_inputs
  everything:
    source: orders
    runs: after_inputs
"""


@pytest.fixture
def hook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            refused = any(name in self.path for name in server.down)
            if not refused:
                server.posted.append((self.path.split("/")[1], body))
            self.send_response(503 if refused else 200)
            self.end_headers()
            self.wfile.write(server.answer)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posted, server.down, server.answer = [], [], b"1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.fixture
def location(hook):
    Path("dataraft.yaml").write_text(PROJECT)
    with dg.instance_for_test() as instance:
        yield Location("dataraft.yaml", instance)


@pytest.fixture
def at(monkeypatch):
    return lambda moment: monkeypatch.setattr(
        "dataraft_core.definition.sla.now", lambda: datetime.fromisoformat(moment)
    )


def arrive(location, product, day, id=1):
    file(f"in/{product}_2026-05-{day:02}.csv", "day,id", f"2026-05-{day:02},{id}")
    return location.run_requested(f"{product}_deliveries") + location.run_requested(f"{product}_deliveries")


def test_everything_is_switched_on(location):
    stopped = [each.name for each in location.defs.sensors if each.default_status != dg.DefaultSensorStatus.RUNNING]
    assert stopped == ["dataraft_sync"]
    assert [schedule.default_status for schedule in location.defs.schedules] == [dg.DefaultScheduleStatus.RUNNING]


def test_a_week_waits_for_its_last_working_day_and_runs_again_after_a_correction(location):
    assert arrive(location, "orders", 7) == [("2026-05-07", True)]
    assert location.run_requested("everything_inputs") == [(None, True)]
    assert location.run_requested("weeks_inputs") == []
    arrive(location, "orders", 8)
    assert location.run_requested("weeks_inputs") == [("2026-05-04", True)]
    assert location.run_requested("weeks_inputs") == []
    arrive(location, "orders", 7, id=22)
    assert location.run_requested("weeks_inputs") == [("2026-05-04", True)]
    assert dr.Lake("lake").release("weeks").collect()["id"].to_pylist() == [22, 1]
    location.run("everything")
    assert location.run_requested("everything_inputs") == []


def test_lines_that_came_before_their_orders_are_tried_again_but_bad_ones_are_not(location):
    assert arrive(location, "lines", 8, id=5) == [("2026-05-08", False)]
    arrive(location, "orders", 7)
    assert location.run_requested("lines_deliveries") == [("2026-05-08", False)]
    assert arrive(location, "lines", 9, id=-1) == [("2026-05-09", False)]
    arrive(location, "orders", 8, id=5)
    assert location.run_requested("lines_deliveries") == [("2026-05-08", True)]
    arrive(location, "orders", 11)
    assert location.run_requested("lines_deliveries") == []


def test_the_schedule_asks_for_friday_on_monday_and_rests_at_the_weekend(location):
    def asked(day):
        repository = location.defs.get_repository_def()
        moment = datetime(2026, 5, day, 7, tzinfo=UTC)
        with dg.build_schedule_context(
            location.instance, moment, repository_def=repository, resources=location.defs.resources
        ) as context:
            requests = repository.get_schedule_def("orders_schedule").evaluate_tick(context).run_requests
        return [request.partition_key for request in requests]

    assert asked(8) == ["2026-05-07"]
    arrive(location, "orders", 7)
    assert asked(9) == []
    assert asked(11) == ["2026-05-08"]


def test_an_on_time_day_is_quiet_and_a_missed_deadline_reaches_each_webhook_once(location, hook, at):
    at("2026-05-08T07:00Z")
    location.tick("dataraft_sla")
    arrive(location, "orders", 7)
    at("2026-05-11T07:59Z")
    [met] = location.tick("dataraft_sla").asset_events
    assert met.passed
    assert hook.posted == []

    at("2026-05-11T08:00Z")
    hook.down = ["teams"]
    location.tick("dataraft_sla")
    hook.down = []
    for _ in range(2):
        location.tick("dataraft_sla")
    [(_, slack), (_, teams)] = hook.posted
    assert slack == {"text": "Missing: orders at lake, 2026-05-08: missing. Due at 2026-05-11 08:00 UTC."}
    assert teams["attachments"][0]["content"]["body"][0]["inlines"][0]["text"] == slack["text"]


def test_an_alert_that_teams_throttles_inside_a_200_is_not_taken_for_sent(hook):
    hook.answer = b"Microsoft Teams endpoint returned HTTP error 429 with ContextId tcid=0"
    with pytest.raises(dr.BackendError, match="did not deliver the message: returned HTTP error 429"):
        dr.Webhook(f"http://127.0.0.1:{hook.server_port}/teams/a", format="teams")(drd.Alert("blocked", "p", None, "x"))


def test_a_webhook_keeps_its_address_secret_and_its_text_as_text(hook):
    url = f"http://127.0.0.1:{hook.server_port}/slack/secret"
    alert = drd.Alert("blocked", "p", None, "<!channel> kg < 10")
    dr.Webhook(url)(alert)
    assert hook.posted == [("slack", {"text": "Blocked: &lt;!channel&gt; kg &lt; 10"})]
    hook.down = ["slack"]
    with pytest.raises(dr.BackendError, match="503") as refused:
        dr.Webhook(url)(alert)
    assert "secret" not in f"{refused.value} {dr.Webhook(url)!r}"


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ("after_inputs", "read another product"),
        ("daily", "on_arrival"),
        ("{schedule: often}", "not valid"),
        ("[on_arrival, on_arrival]", "twice"),
    ],
)
def test_a_way_to_run_that_cannot_work_is_refused_at_load(runs, message):
    Path("dataraft.yaml").write_text(f"products:\n  p:\n    source: p.csv\n    runs: {runs}\n")
    with pytest.raises(dr.DefinitionError, match=message):
        drd.definitions_from_project()


def test_a_correction_that_lands_while_its_consumer_runs_is_not_lost():
    def meanwhile(rows):
        if corrections:
            dr.run(upstream, corrections.pop())
            location.tick("dataraft_releases")
        return rows

    corrections = [pa.table({"n": [2]})]
    upstream = dr.Product("u", pa.table({"n": [1]}), outputs="lake")
    consumer = dr.Product("c", upstream, transform=meanwhile)
    location = Location([consumer], sensors=[drd.inputs_sensor(consumer)])
    location.run("u")
    for _ in range(2):
        assert location.run_requested("c_inputs") == [(None, True)]
    assert dr.Lake("lake").release("c").collect()["n"].to_pylist() == [2]
    assert location.run_requested("c_inputs") == []
