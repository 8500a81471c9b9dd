"""A product with changes as an asset."""

import dagster as dg
import pyarrow as pa
from change_support import feed, held, orders, send
from dagster_support import Location, colours, failure, materialized, metadata
from support import Breakable, file

import dataraft_core as dr
import dataraft_dagster as drd


def test_a_run_shows_its_changes_and_consumers_get_the_whole_table():
    rows, seen = [(id, 1, 1) for id in range(101)], []

    @dg.asset
    def counted(orders: pa.Table):
        seen.append(orders.num_rows)

    location = Location([orders(lambda: feed(*rows))], assets=[counted])
    location.run()
    rows[:] = [(1, 2), (2, 2, 2)]
    changed, quiet = location.run(), location.run()

    assert seen == [101, 100, 100]
    assert (metadata(changed, "orders")["rows_deleted"], metadata(changed, "orders")["rows_updated"]) == (1, 1)
    assert metadata(quiet, "orders")["release"] == metadata(changed, "orders")["release"]
    assert "unchanged" in metadata(quiet, "orders")
    assert set(colours(quiet).values()) == {"green"}
    assert set(colours(location.run(selection=dg.AssetSelection.all_asset_checks())).values()) == {"green"}

    blocked = location.run("orders", config={"orders": {"full": True}})
    assert colours(blocked)["contract_changes"] == "red"
    assert '"full": true' in failure(blocked).description
    assert len(held()) == 100


def test_a_later_port_alone_is_brought_to_the_current_table(sqlite):
    send(orders(), (1, 1, 1), (2, 1, 2))
    port = Breakable(sqlite("orders"), broken=False)
    product = orders(lambda: feed((1, 2), (3, 2, 3)), outputs={"lake": "lake", "warehouse": port})
    location = Location([product])
    assert materialized(location.run("orders_warehouse")) == ["orders_warehouse"]
    assert held(port) == [(1, 1, 1), (2, 1, 2)]

    assert materialized(location.run(config={"orders": {"hold_back": ["warehouse"]}})) == ["orders"]
    for _ in range(2):
        assert location.run("orders_warehouse").success
        assert (held(port), dr.unfinished_runs(product)) == ([(2, 1, 2), (3, 2, 3)], [])
        sqlite.sql("DROP TABLE orders")


def test_each_file_that_arrives_is_merged():
    product = orders("inbox/*.csv")
    location = Location([product], sensors=[drd.delivery_sensor(product, marker=".done")])
    for name, line in {"a": "1,2,,D", "b": "1,1,1,U", "c": "2,1,2,U"}.items():
        file(f"inbox/{name}.csv", "id,at,kg,op", line)
        file(f"inbox/{name}.csv.done")
    assert location.run_requested("orders_deliveries") == [(None, True)] * 3
    assert held() == [(2, 1, 2)]
