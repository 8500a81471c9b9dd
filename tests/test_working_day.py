"""One long day with the real flights, through the command line. Times are New York's, in June 2013."""

import json
import shutil
import subprocess
import sys
import zoneinfo
from datetime import datetime
from pathlib import Path

import duckdb
import pytest
from support import ROOT, edited

import dataraft_core as dr
from dataraft_core.cli.main import main
from examples.flights.vendor import daily_files, deliver

pytestmark = pytest.mark.slow

KILLED_AFTER_THE_WAREHOUSE_COMMITS = """
import os
from dataraft_core.cli.main import main
from dataraft_core.commit.follower import Follower
Follower.save = lambda _: os._exit(9)
main()
"""


@pytest.fixture
def at(monkeypatch):
    def set_clock(day, clock):
        moment = datetime.fromisoformat(f"2013-06-{day:02} {clock}").replace(
            tzinfo=zoneinfo.ZoneInfo("America/New_York")
        )
        monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: moment.astimezone(zoneinfo.ZoneInfo("UTC")))

    return set_clock


@pytest.fixture
def dataraft(monkeypatch, capsys, tmp_path):
    """Runs the command on a copy of the example, checks its exit code, and returns what it printed."""
    shutil.copy(ROOT / "examples/flights/products.py", "day_1.py")
    shutil.copytree(ROOT / "examples/flights/analytics", "analytics")
    for name, value in {"FLIGHTS_HOME": tmp_path, "DATARAFT_FILE": "day_1.py", "COLUMNS": 200}.items():
        monkeypatch.setenv(name, str(value))

    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", ["dataraft", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        shown = "".join(capsys.readouterr())
        assert ((ended.value.code or 0), "Traceback" in shown) == (code, False), shown
        return json.loads(shown) if "--json" in line else " ".join(shown.split())

    return run


def redefined(monkeypatch, name, *changes):
    text = Path("day_1.py").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    Path(name).write_text(text)
    monkeypatch.setenv("DATARAFT_FILE", name)


def in_each_port(day):
    with duckdb.connect("warehouse.duckdb") as warehouse:
        stored = warehouse.execute(
            "SELECT count(*), sum(arr_delay) FROM flights WHERE flight_date = ?", [day]
        ).fetchall()[0]
    tables = dr.Lake("lake").release("flights").delivery([day]), dr.run(dr.Product("p", f"outbox/flights_{day}.csv"))
    (rows,) = {stored, *((rows.rows, int(rows.to_pandas()["arr_delay"].sum())) for rows in tables)}
    return rows


def test_a_working_day(dataraft, at, monkeypatch):
    lake, inbox = dr.Lake("lake"), Path("inbox")
    at(7, "06:30")
    deliver(inbox, "2013-06-06", "2013-06-06")
    shown = dataraft("run flights --date 2013-06-06")
    assert all(part in shown for part in ("published, 976 rows", "known_dest warning 21 of 976", "lake published met"))

    at(8, "07:10")

    def spoil(header, rows):
        rows[4][header.index("distance")], rows[8][header.index("carrier")] = "12.5", ""
        rows.append(rows[19])

    edited("2013-06-07", spoil)
    shown = dataraft("run flights --date 2013-06-07", code=3)
    assert "976 rows read, 4 rows break 3 checks, nothing written" in shown
    assert all(
        part in shown for part in ("line 6 type:distance distance='12.5'", "line 10 not_null:carrier", "rejects/")
    )

    at(8, "07:20")
    whole = daily_files()["2013-06-07"]
    copies = {"schema": whole[:-40], "nonempty": whole.partition("\n")[0], "partition": daily_files()["2013-06-06"]}
    for reason, text in copies.items():
        Path("copy.csv").write_text(text)
        checks = dataraft("run flights --date 2013-06-07 --data copy.csv --json", code=3)["checks"]
        assert [check["name"] for check in checks if check["status"] == "failed"] == [reason]

    at(8, "08:00")
    dataraft("run flights --date 2013-06-06")
    assert "2013-06-07 lake missing" in dataraft("status flights --date 2013-06-07", code=3)

    at(8, "08:40")
    deliver(inbox, "2013-06-07", "2013-06-07")
    dataraft("check flights --date 2013-06-07")
    assert len(lake.releases("flights")) == 2
    Path("warehouse.duckdb").rename("away")
    Path("warehouse.duckdb").mkdir()
    shown, release = dataraft("run flights --date 2013-06-07", code=4), lake.release("flights")
    assert all(part in shown for part in ("warehouse failed", "partner pending", f"dataraft retry {release.run_id}"))

    at(8, "09:00")
    Path("warehouse.duckdb").rmdir()
    Path("away").rename("warehouse.duckdb")
    (inbox / "flights_2013-06-07.csv").unlink()
    assert (
        subprocess.run([sys.executable, "-c", KILLED_AFTER_THE_WAREHOUSE_COMMITS, "retry", release.run_id]).returncode
        == 9
    )
    assert "late by 40 min" in dataraft(f"retry {release.run_id}")
    assert (lake.release("flights"), in_each_port("2013-06-07")[0]) == (release, 975)

    at(8, "10:00")
    deliver(inbox, "2013-01-01", "2013-03-31")
    shown = dataraft("run flights --date 2013-02-01..2013-02-28", code=3)
    assert all(part in shown for part in ("26 published (23,337 rows), 2 blocked", "472 of 930", "393 of 684"))

    at(8, "10:45")
    dataraft("run flights --date 2013-01-01..2013-01-31 --date 2013-03-01..2013-03-31")
    freeze = "report freeze 2013-q1 mean_delay --date 2013-01-01..2013-03-31"
    assert "no rows for 2013-02-08, 2013-02-09" in dataraft(freeze, code=5)
    for day in ("2013-02-08", "2013-02-09"):
        digest = dataraft(f"check flights --date {day} --json", code=3)["digest"]
        waived = f"run flights --date {day} --waive mostly_departed --digest {digest} --by team:ops --reason Blizzard"
        dataraft(f"{waived} --data {edited(day, lambda _, rows: rows.pop(), 'other.csv')}", code=3)
        assert "mostly_departed waived" in dataraft(waived)
    before = lake.release("flights")
    assert before.collect(["month"])["month"].to_pylist().count(2) == 24_951
    assert "5.8578" in dataraft(freeze)

    at(8, "11:30")

    def add_gate(header, rows):
        for row in (header, *rows):
            row.append("gate" if row is header else "B7")
            row.reverse()

    edited("2013-06-08", add_gate)
    assert "unexpected columns: gate" in dataraft("run flights --date 2013-06-08", code=3)
    wider = [('"dest": "string",', '"dest": "string", "gate": dr.Column("string", False),'), ('"1.0"', '"1.1"')]
    redefined(
        monkeypatch,
        "day_2.py",
        *wider,
        ('"dest"', '"destination"'),
        ("dest <>", "destination <>"),
        ("avg(arr_delay)", "count(dest)"),
    )
    assert "mean_delay" in dataraft("contract diff flights", code=6)
    redefined(monkeypatch, "day_3.py", *wider)
    assert "compatible" in dataraft("contract diff flights")
    dataraft("run flights --date 2013-06-08")
    assert lake.release("flights").collect(["gate"])["gate"].null_count == before.rows

    at(8, "13:00")

    def restate(header, rows):
        column = header.index("arr_delay")
        for row in [row for row in rows if row[column] != "NA"][:10]:
            row[column] = str(int(row[column]) + 5)

    rows, delay = in_each_port("2013-03-08")
    edited("2013-03-08", restate)
    dataraft("run flights --date 2013-03-08")
    diff = dataraft("diff flights --json")
    assert (diff["added"], diff["removed"], diff["changed"], diff["columns"]) == (0, 0, 10, {"arr_delay": 10})

    at(8, "14:00")
    dataraft(f"rollback flights --to {before.id} --date 2013-03-08 --by team:ops --reason Withdrawn")
    assert (in_each_port("2013-03-08"), in_each_port("2013-06-08")[0]) == ((rows, delay), 779)
    digest = dataraft("run flights --date 2013-03-08 --json", 3)["digest"]
    dataraft(f"run flights --date 2013-03-08 --waive withdrawn --digest {digest} --by team:ops --reason Right")
    assert in_each_port("2013-03-08") == (rows, delay + 50)

    at(8, "15:30")
    shutil.copytree("lake", "audit")
    (figure,) = dr.verify_report(dr.Lake("audit"), "2013-q1").figures
    assert (figure.frozen.value, round(figure.current.value, 4)) == (pytest.approx(456_391 / 77_911, rel=1e-12), 5.8585)
    dataraft("report verify 2013-q1 --lake audit")
    damaged = Path("audit/products/flights", before.files(["2013-01-15"])[0])
    content = bytearray(damaged.read_bytes())
    content[100] ^= 1
    damaged.write_bytes(content)
    assert damaged.name in dataraft("report verify 2013-q1 --lake audit", code=6)

    at(8, "17:00")
    kept = len(lake.releases("flights"))
    dataraft("clean --keep 1")
    assert len(lake.releases("flights")) == kept
    dataraft("clean --keep 1 --apply")
    assert lake.releases("flights") == [lake.release("flights")]
    dataraft("report verify 2013-q1")
    dataraft("verify")
