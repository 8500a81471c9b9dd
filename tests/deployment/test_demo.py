import sys

import deltalake
import duckdb

import dataraft_core as dr


def test_the_demo_publishes_five_days_blocks_two_and_duplicates_nothing(home, start):
    for _ in range(2):
        assert start(sys.executable, "-m", "examples.flights.demo").wait(400) == 0
    shown = (home / "1.log").read_text()
    assert (shown.count(" published "), shown.count(" blocked "), shown.count("known_dest warning")) == (5, 2, 7)
    assert all(
        count in shown for count in ("mostly_departed failed (472 of 930)", "mostly_departed failed (393 of 684)")
    )

    release, key = (
        dr.Lake(home / "lake").release("flights"),
        [(name, "ascending") for name in ("time_hour", "carrier", "flight")],
    )
    rows = release.collect().sort_by(key)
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
            == 4487
        )
    assert dr.Lake(home / "lake").release("carrier_delays").collect()["flights"].to_numpy().sum() == 4487
