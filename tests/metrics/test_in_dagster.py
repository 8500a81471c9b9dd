from pathlib import Path

import dagster as dg
import pytest

import dataraft_core as dr
import dataraft_dagster as drd

PERIOD = ("2026-05-01", "2026-05-01")


def run(asset):
    return dg.materialize([asset], resources={"dataraft": drd.DataRaftResource()}, raise_on_error=False)


def metadata(asset):
    [event] = run(asset).get_asset_materialization_events()
    return {name: entry.value for name, entry in event.materialization.metadata.items()}


def failure(asset):
    [event] = run(asset).get_step_failure_events()
    return event.event_specific_data.error.to_string()


def test_a_metric_is_an_asset_with_a_value_to_plot(revenue, release):
    asset = drd.build_metric_assets(revenue)
    assert (asset.get_asset_spec().group_name, asset.dependency_keys) == ("metrics", {dg.AssetKey("sales")})
    found = metadata(asset)
    assert (type(found["value"]), found["exact_value"], found["release"]) == (float, "9007199254740989.31", release.id)
    stock = metadata(drd.build_metric_assets(revenue.replace(kind="stock")))
    assert (stock["value"], stock["at"]) == (-5.0, "2026-05-03")


def test_a_failure_shows_no_cell_value(revenue, release):
    text = failure(drd.build_metric_assets(revenue.replace(expression="sum(shop::int)")))
    assert "could not be computed" in text and "north" not in text


def test_a_report_is_frozen_once_and_verified_from_then_on(lake, revenue, release, deliver):
    metrics = [revenue, revenue.replace(name="balance", kind="stock")]
    asset = drd.build_report_assets("2026-05", metrics, between=PERIOD)
    first = metadata(asset)
    assert (first["value/revenue"], first["value/balance"], first["inputs"][0]["release"]) == (0.3, 0.3, release.id)
    deliver("2026-05-01", [("north", 1, "7.00", 0.1)])
    assert metadata(asset) == first
    assert "other metrics or dates" in failure(drd.build_report_assets("2026-05", metrics, at="2026-05-02"))
    Path(release.uri, release.files()[0]).write_bytes(b"")
    assert "has changed since it was published" in failure(asset)


def test_a_period_with_missing_dates_is_frozen_only_on_request(lake, revenue, release):
    period = ("2026-05-01", "2026-05-04")
    assert "2026-05-04" in failure(drd.build_report_assets("may", revenue, between=period))
    assert dr.list_reports(lake) == []
    assert "2026-05-04" in metadata(drd.build_report_assets("may", revenue, between=period, allow_gaps=True))["gaps"]


def test_mistakes_are_refused_on_loading(revenue):
    with pytest.raises(dr.DefinitionError, match="needs product="):
        drd.build_metric_assets(revenue.replace(product="sales"))
    with pytest.raises(dr.DefinitionError, match="not approved"):
        drd.build_report_assets("may", [revenue.replace(approved_by=None)])
