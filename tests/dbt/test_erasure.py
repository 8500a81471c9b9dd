"""An erasure reaches dbt's copies."""

import pytest
from byte_search import files_with
from support import table

import dataraft_core as dr


@pytest.mark.slow
def test_no_byte_is_left_in_dbts_database_and_its_models_are_built_again(shop):
    rows = table(id=[1, 2], shop=["north", "south"], kg=[1, 10], note=["0", "0"], email=["ana@example.org", "bo@a.org"])
    shop.project.build({"raw.orders": dr.run(shop.orders, rows).release, "crm.shops": dr.run(shop.shops).release})
    dr.run(shop.totals)
    assert files_with("ana@example.org", "lake")

    erasure = dr.erase(
        [shop.orders, shop.totals], {"email": "ana@example.org"}, by="team:privacy", reason="A request", apply=True
    )
    assert files_with("ana@example.org") == []
    assert (shop.column("totals", "shop"), erasure.stale) == (["south"], ["totals"])
    assert any("history keeps its rows" in sentence for sentence in erasure.unreachable)
    dr.sync([shop.orders, shop.totals])
    assert shop.lake.release("totals").collect()["shop"].to_pylist() == ["south"]
