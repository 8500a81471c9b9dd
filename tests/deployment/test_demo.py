import sys
from datetime import date, timedelta

import deltalake
import duckdb
import pytest

import dataraft_core as dr
from examples.flights.vendor import daily_files

pytestmark = pytest.mark.slow


def test_the_demo_publishes_recent_days_blocks_two_and_duplicates_nothing(home, start):
    for _ in range(2):
        assert start(sys.executable, "-m", "examples.flights.demo").wait(400) == 0
    shown = (home / "1.log").read_text()
    shift = timedelta(weeks=int((home / "weeks_shifted.txt").read_text()))
    assert f"dated {shift.days // 7} weeks later" in shown
    assert shown.count(" blocked ") == shown.count("missing, missing") == 2
    assert "met" in shown
    assert "1 figure has moved" in shown and "3 rows changed in arr_delay" in " ".join(shown.split())
    assert all(
        count in shown for count in ("mostly_departed failed (472 of 930)", "mostly_departed failed (393 of 684)")
    )

    release, key = (
        dr.Lake(home / "lake").release("flights"),
        [(name, "ascending") for name in ("time_hour", "carrier", "flight")],
    )
    rows = release.collect().sort_by(key)
    days = [day - shift for day in release.partitions()]
    assert date.today() - release.partitions()[-1] <= timedelta(days=3)
    assert release.delivery(release.partitions()[:5]).rows == 4487
    real = [daily_files()[str(day)] for day in days]
    partner = dr.Product(
        "partner",
        home / "outbox/*.csv",
        contract=dr.Contract(dict(zip(rows.schema.names, rows.schema.types, strict=True))),
    )
    assert (
        deltalake.DeltaTable(release.uri).to_pyarrow_dataset().to_table().sort_by(key).to_pylist() == rows.to_pylist()
    )
    with duckdb.connect(home / "warehouse.duckdb") as connection:
        assert (
            rows.num_rows
            == dr.check(partner).rows
            == connection.sql("SELECT count(*) FROM flights").fetchall()[0][0]
            == sum(len(text.splitlines()) - 1 for text in real)
        )
    assert dr.Lake(home / "lake").release("carrier_delays").collect()["flights"].to_numpy().sum() == rows.num_rows
