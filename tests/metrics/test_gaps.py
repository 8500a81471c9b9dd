import json
import warnings
from datetime import date
from pathlib import Path

import pytest
from support import table

import dataraft_core as dr
from dataraft_core.metrics.record import seal

FORTNIGHT = ("2026-06-01", "2026-06-14")
"""From a Monday to a Sunday."""


@pytest.fixture
def counted(lake):
    """Publishes one row on each of the given days of June, and counts them. The metric knows only the product's id."""
    product = dr.Product(
        "visits",
        contract=dr.Contract({"day": "date"}, allow_empty=True),
        partition_by=dr.Daily("day", start="2026-06-01"),
        outputs=lake,
    )
    metric = dr.Metric("visits", "count(*)", "visits", time="day", kind="flow", approved_by="team:ops")

    def counted(days, between=FORTNIGHT, empty=()):
        for day in days:
            rows = table(day=[date(2026, 6, day)])
            dr.run(product, rows.slice(0, 0) if day in empty else rows, business_date=date(2026, 6, day))
        return dr.measure(metric, lake.release("visits"), between=between)

    return counted


@pytest.mark.parametrize("blocked", [1, 9, 14])
def test_a_period_with_a_hole_is_frozen_only_on_request(lake, counted, blocked):
    figure = counted(day for day in range(1, 15) if day != blocked)
    gap = f"visits has no rows for 2026-06-{blocked:02}."
    with pytest.raises(dr.MetricError, match=f"{gap} A report never changes.*allow_gaps=True"):
        dr.freeze_report(lake, "june", figure)
    assert dr.list_reports(lake) == []

    report = dr.freeze_report(lake, "june", figure, allow_gaps=True)
    assert dr.freeze_report(lake, "june", figure).frozen_at == report.frozen_at
    assert counted([blocked]).gaps is None
    outcome = dr.verify_report(lake, "june")
    assert outcome.ok
    assert [gap in repr(shown) for shown in (figure, dr.read_report(lake, "june"), outcome)] == [True] * 3


@pytest.mark.parametrize(
    ("days", "between", "missing"),
    [
        ([2, 3, 10], FORTNIGHT, [(1, 1), (4, 9), (11, 14)]),
        ([1, 2], ("2026-05-01", "2026-06-03"), [(3, 3)]),
        ([1, 2, 3, 4, 5, 8, 9, 10, 11, 12], FORTNIGHT, [(6, 7), (13, 14)]),
    ],
    ids=["a few dates", "a new product", "no weekends"],
)
def test_any_gap_refuses_and_is_recorded_if_allowed(lake, counted, days, between, missing):
    figure = counted(days, between)
    with pytest.raises(dr.MetricError, match="incomplete"):
        dr.freeze_report(lake, "june", figure)
    report = dr.freeze_report(lake, "june", figure, allow_gaps=True)
    assert [(first.day, last.day) for first, last in report.measurements[0].missing] == missing
    assert report.gaps == [figure.gaps]


def test_an_allowed_empty_delivery_is_no_gap(lake, counted):
    figure = counted([1, 2, 3], ("2026-06-01", "2026-06-03"), empty=[2])
    with warnings.catch_warnings(action="error"):
        assert (figure.value, dr.freeze_report(lake, "june", figure).gaps) == (2, [])


def test_an_endless_period_is_one_span(counted):
    assert counted([1], (date.min, date.max)).missing == ((date(2026, 6, 2), date.max),)


def test_a_report_that_stores_no_gaps_shows_them_and_one_that_denies_them_fails(lake, counted):
    figure = counted([1, 3])
    path = Path(dr.freeze_report(lake, "june", figure, allow_gaps=True).uri)
    stored = json.loads(path.read_text())

    del stored["measurements"][0]["missing"]
    path.write_text(json.dumps(stored | {"sha256": seal(stored)}))
    assert dr.verify_report(lake, "june").ok
    assert dr.freeze_report(lake, "june", figure).gaps == [figure.gaps]

    stored["measurements"][0]["missing"] = []
    path.write_text(json.dumps(stored | {"sha256": seal(stored)}))
    assert "other missing dates" in dr.verify_report(lake, "june").findings[0]
