"""One long day with the real flights, as Dagster records it. Times are New York's, in June 2013."""

import shutil
import zoneinfo
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import duckdb
import pytest
from dagster_support import QUIET, check_of, colours, failure, materialized, metadata, values
from support import ROOT, edited, file

import dataraft_core as dr
from examples.flights.vendor import daily_files, deliver

pytestmark = pytest.mark.slow

HERE = str(Path(__file__).parent)
PORTS = ["flights", "flights_warehouse", "flights_partner"]
ANALYTICS = ["analytics/daily_delays", "carrier_delays", "metrics/mean_delay"]
REPORT = "reports/2013_q1"


class Day:
    def __init__(self, instance, monkeypatch):
        self.instance, self.monkeypatch, self.alerts, self.location = instance, monkeypatch, [], None
        self.restart()

    def restart(self):
        from day_location import load

        cursors = self.location.cursors if self.location else {}
        self.location, self.flights = load(self.instance, self.alerts.append)
        self.location.cursors = cursors

    def at(self, day, clock):
        moment = datetime.fromisoformat(f"2013-06-{day:02} {clock}").replace(tzinfo=zoneinfo.ZoneInfo("US/Eastern"))
        self.monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: moment.astimezone(UTC))

    def run(self, day, **config):
        return self.location.run(*PORTS, day=day, config={"flights": config})

    def press(self, day, reexecution=None, executor="in_process"):
        """A run that Dagster can re-execute."""
        job = dg.build_reconstructable_job("day_location", "delivery_job", reconstructor_working_directory=HERE)
        config, tags = QUIET | {"execution": {"config": {executor: {}}}}, {"dagster/partition": day}
        return dg.execute_job(job, self.instance, config, tags, reexecution_options=reexecution)

    def from_failure(self, run):
        return dg.ReexecutionOptions.from_failure(run.run_id, self.instance)

    def requested(self, sensor):
        return [request.partition_key for request in self.location.tick(sensor).run_requests]

    def new_alerts(self):
        self.location.tick("dataraft_sla")
        found, self.alerts[:] = [(alert.kind, alert.business_date) for alert in self.alerts], []
        return found

    def shown(self, check):
        key = dg.AssetCheckKey(dg.AssetKey("flights"), check)
        return self.instance.get_latest_asset_check_evaluation_record(key).event.asset_check_evaluation

    def latest(self, key):
        return values(self.instance.get_latest_materialization_event(dg.AssetKey(key)).asset_materialization)

    def observed(self, key):
        return values(self.instance.fetch_observations(dg.AssetKey(key), limit=1).records[0].asset_observation)

    def stale(self):
        return [key for key in (*ANALYTICS, REPORT) if self.location.is_stale(key)]


@pytest.fixture
def day(monkeypatch, tmp_path):
    shutil.copy(ROOT / "examples/flights/products.py", ".")
    shutil.copytree(ROOT / "examples/flights/analytics", "analytics")
    alarm = f"select 1 from {{{{ ref('daily_delays') }}}}, glob('{tmp_path}/alarm*')"
    file("analytics/tests/no_alarm.sql", alarm)
    monkeypatch.setenv("FLIGHTS_HOME", str(tmp_path))
    monkeypatch.syspath_prepend(HERE)
    (tmp_path / "dagster").mkdir()
    with dg.instance_for_test(temp_dir=str(tmp_path / "dagster")) as instance:
        yield Day(instance, monkeypatch)


def not_green(run):
    return {name: colour for name, colour in colours(run).items() if colour != "green"}


def in_each_port(day):
    """The date's rows and total delay, on which all ports agree."""
    with duckdb.connect("warehouse.duckdb") as warehouse:
        warehouse.register("lake", dr.Lake("lake").release("flights").collect(["flight_date", "arr_delay"]))
        query = "SELECT count(*), sum(arr_delay) FROM {} WHERE flight_date = ?"
        tables = ("lake", "flights", f"'outbox/flights_{day}.csv'")
        (figures,) = {warehouse.execute(query.format(table), [day]).fetchall()[0] for table in tables}
    return figures


def test_a_working_day(day):
    for row in (morning, bad_files, outage, february, new_column, restatement):
        row(day)


def morning(day):
    day.at(7, "06:30")
    deliver(Path("inbox"), "", "")
    assert (day.location.run("airports").success, day.new_alerts()) == (True, [])
    whole, asked = daily_files()["2013-06-06"], []
    for text in (whole[:9000], whole[:50_000], whole, None, whole, None):
        if text:
            Path("inbox/flights_2013-06-06.csv").write_text(text)
        asked.append(day.requested("flights_deliveries"))
    assert asked == [[], [], [], ["2013-06-06"], [], []]
    run = day.run("2013-06-06")
    assert (materialized(run), not_green(run)) == (PORTS, {"known_dest": "amber"})
    assert (metadata(run, "flights")["dagster/row_count"], values(check_of(run, "known_dest"))["failed"]) == (976, 21)
    assert day.requested("analytics_on_release") == [None]


def bad_files(day):
    day.at(8, "07:10")

    def spoil(header, rows):
        rows[4][header.index("distance")], rows[8][header.index("carrier")] = "12.5", ""
        rows.append(rows[19])

    edited("2013-06-07", spoil)
    run = day.run("2013-06-07")
    counts = {"contract_types": ("type:distance", 1), "contract_not_null": ("not_null:carrier", 1)}
    for check, (name, count) in (counts | {"contract_key": ("unique_key", 2)}).items():
        assert (colours(run)[check], check_of(run, check).description.count(f"{name} failed ({count} of 976")) == (
            "red",
            1,
        )
    assert (materialized(run), day.requested("analytics_on_release")) == ([], [])
    assert (colours(run)["sla"], values(day.shown("sla"))["status"]) == ("amber", "pending")
    assert not any(event.is_step_up_for_retry for event in run.all_events)
    assert "'12.5'" not in repr(day.instance.all_logs(run.run_id))
    assert day.new_alerts() == [("blocked", "2013-06-07")]

    day.at(8, "07:20")
    whole = daily_files()["2013-06-07"]
    for text, check, reason in (
        (whole[:-40], "contract_schema", "line 976 has 14 fields, not 20"),
        (whole.partition("\n")[0], "contract_delivery", "at least one row"),
        (daily_files()["2013-06-06"], "contract_delivery", "must be the business date"),
    ):
        Path("inbox/flights_2013-06-07.csv").write_text(text)
        assert [name for name, colour in colours(day.run("2013-06-07")).items() if colour == "red"] == [check]
        assert reason in day.shown(check).description
    assert day.new_alerts() == [("blocked", "2013-06-07")] * 3

    day.at(8, "08:00")
    for alerts in ([("missing", "2013-06-07")], []):
        assert day.new_alerts() == alerts
        shown = day.shown("sla")
        assert (shown.severity.value, shown.description) == (
            "ERROR",
            "2013-06-07: missing. Due at 2013-06-08 12:00 UTC.",
        )
        assert day.run("2013-06-06").success


def outage(day):
    day.at(8, "08:40")
    deliver(Path("inbox"), "2013-06-07", "2013-06-07")
    Path("warehouse.duckdb").rename("away")
    Path("warehouse.duckdb").mkdir()
    failed, release = day.press("2013-06-07"), dr.Lake("lake").release("flights")
    assert materialized(failed) == ["flights"]
    assert [day.observed(port)["dataraft/status"] for port in PORTS] == ["partial", "failed", "pending"]
    assert [day.new_alerts(), day.new_alerts()] == [[("partial", "2013-06-07"), ("late", "2013-06-07")], []]

    day.at(8, "09:00")
    day.restart()
    Path("warehouse.duckdb").rmdir()
    Path("away").rename("warehouse.duckdb")
    Path("inbox/flights_2013-06-07.csv").unlink()
    afresh = day.press("2013-06-07", dg.ReexecutionOptions(failed.run_id))
    assert f"Run {failed.run_id[:8]} is unfinished" in failure(afresh).description
    killed = day.press("2013-06-07", day.from_failure(failed), "multiprocess")
    assert (killed.success, Path("outbox/flights_2013-06-07.csv").exists()) == (False, False)
    with duckdb.connect("warehouse.duckdb") as warehouse:
        assert warehouse.sql("SELECT count(*) FROM flights").fetchall() == [(976 + 975,)]
    assert materialized(day.press("2013-06-07", day.from_failure(killed))) == PORTS
    assert (dr.Lake("lake").release("flights"), in_each_port("2013-06-07")[0]) == (release, 975)
    assert "late by 40 min" in day.shown("sla").description


def february(day):
    day.at(8, "10:00")
    dates = deliver(Path("inbox"), "2013-01-01", "2013-03-31")
    runs = {date: day.run(date) for date in dates[31:59]}
    blocked = {date: run for date, run in runs.items() if not run.success}
    counts = [values(check_of(run, "mostly_departed")) for run in blocked.values()]
    assert [(each["failed"], each["total"]) for each in counts] == [(472, 930), (393, 684)]
    published = [metadata(run, "flights")["dagster/partition_row_count"] for run in runs.values() if run.success]
    assert (len(published), sum(published)) == (26, 23_337)
    assert day.new_alerts() == [("blocked", "2013-02-08"), ("blocked", "2013-02-09")]

    day.at(8, "10:45")
    for date in dates[:31] + dates[59:]:
        dr.run(day.flights, business_date=date)
    assert "2013-02-08" in failure(day.location.run(REPORT)).description
    for date, run in blocked.items():
        digest = failure(run).metadata["digest"].value
        waiver = {"checks": ["mostly_departed"], "digest": digest, "by": "team:ops", "reason": "Blizzard"}
        other = file("other.csv", *daily_files()[date].splitlines()[:-1])
        assert materialized(day.run(date, waiver=waiver, data=other)) == []
        run = day.run(date, waiver=waiver)
        assert (materialized(run), colours(run)["mostly_departed"]) == (PORTS, "amber")
        assert "waived by team:ops: Blizzard" in day.shown("mostly_departed").description
    day.frozen = dr.Lake("lake").release("flights")
    assert day.frozen.collect(["month"])["month"].to_pylist().count(2) == 24_951
    day.report = metadata(day.location.run(REPORT), REPORT)


def new_column(day):
    day.at(8, "11:30")

    def add_gate(header, rows):
        for row in (header, *rows):
            row.append("gate" if row is header else "B7")
            row.reverse()

    edited("2013-06-08", add_gate)
    assert "unexpected columns: gate" in check_of(day.run("2013-06-08"), "contract_schema").description
    text = Path("products.py").read_text().replace('"1.0"', '"1.1"')
    Path("products.py").write_text(
        text.replace('"dest": "string",', '"dest": "string", "gate": dr.Column("string", False),')
    )
    day.restart()
    assert materialized(day.run("2013-06-08")) == PORTS
    shown = day.location.defs.resolve_asset_graph().get(dg.AssetKey("flights")).metadata["dagster/column_schema"]
    assert [column.constraints.nullable for column in shown.columns if column.name == "gate"] == [True]
    assert dr.Lake("lake").release("flights").collect(["gate"])["gate"].null_count == day.frozen.rows


def restatement(day):
    day.at(8, "13:00")

    def restate(header, rows):
        column = header.index("arr_delay")
        for row in [row for row in rows if row[column] != "NA"][:10]:
            row[column] = str(int(row[column]) + 5)

    day.location.tick("dataraft_releases")
    assert (day.location.run(*ANALYTICS).success, day.stale()) == (True, [])
    rows, delay = in_each_port("2013-03-08")
    edited("2013-03-08", restate)
    assert (materialized(day.run("2013-03-08")), day.stale()) == (PORTS, ANALYTICS)

    day.at(8, "14:00")
    result = dr.rollback(day.flights, day.frozen, partitions="2013-03-08", by="team:ops", reason="Withdrawn")
    day.location.tick("dataraft_releases")
    who = {"to": day.frozen.id, "by": "team:ops", "reason": "Withdrawn"}
    assert [(shown["release"], shown["rollback"]) for shown in map(day.latest, PORTS)] == [(result.release.id, who)] * 3
    assert (in_each_port("2013-03-08"), in_each_port("2013-06-08")[0]) == ((rows, delay), 779)
    file("alarm")
    run = day.location.run(*ANALYTICS[:2])
    assert (materialized(run), not_green(run)) == ([], {"no_alarm": "red"})
    assert len(dr.Lake("lake").releases("carrier_delays")) == 1
    assert not_green(day.run("2013-03-08"))["contract_delivery"] == "red"
    digest = dr.check(day.flights, business_date="2013-03-08").digest
    waiver = {"checks": ["withdrawn"], "digest": digest, "by": "team:ops", "reason": "It was right"}
    assert (day.run("2013-03-08", waiver=waiver).success, in_each_port("2013-03-08")) == (True, (rows, delay + 50))

    day.at(8, "15:30")
    report = metadata(day.location.run(REPORT), REPORT)
    assert (report, report["value/mean_delay"]) == (day.report, pytest.approx(456_391 / 77_911, rel=1e-12))
    assert (report["input/flights"], report["inputs"][0]["release"]) == (dg.AssetKey("flights"), day.frozen.id)
