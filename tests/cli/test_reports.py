import shutil
from pathlib import Path

import pytest
from support import file

import dataraft_core as dr


@pytest.fixture(autouse=True)
def two_releases(dataraft):
    file(
        "dataraft.yaml",
        "products: {sales: {source: a.csv}, other: {source: a.csv}}",
        "metrics:",
        "  sold: {expression: sum(kg), product: sales, dimensions: shop, time: day, kind: flow, approved_by: team:ops}",
        "  held: {expression: sum(kg), product: sales, time: day, kind: stock}",
        "  rows: {expression: count(*), product: other}",
    )
    for kg in (4, 40):
        file("a.csv", "day,shop,kg", "2026-05-01,north,1", "2026-05-01,south,2", f"2026-05-02,north,{kg}")
        assert dataraft("run sales").code == 0


@pytest.mark.parametrize(
    ("arguments", "values"),
    [
        ("sold", [43]),
        ("sold --release 1", [7]),
        ("sold held -d 2026-05-01", [3, 3]),
        ("sold -d 2026-05-02..2026-05-31", [40]),
        ("sold --by shop", [41, 2]),
    ],
)
def test_measure(dataraft, arguments, values):
    figures = dataraft(f"measure {arguments} --json").json["measurements"]
    assert [row["value"] for figure in figures for row in figure["values"]] == values


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("measure bought", 2, "The metrics are: sold, held, rows"),
        ("measure held", 1, "Give one --date, or --by day"),
        ("measure sold rows --release 1", 2, "of several"),
        ("measure rows", 5, "other"),
        ("measure sold -d 2026-06-01", 1, "no row of sales matches"),
        ("report freeze may held -d 2026-05-01", 1, "not approved"),
    ],
)
def test_what_has_no_figure_is_refused(dataraft, arguments, code, message):
    answer = dataraft(arguments)
    assert (answer.code, message in answer.err, dr.list_reports(dr.Lake("lake"))) == (code, True, [])


def test_a_frozen_report_never_changes(dataraft):
    for _ in range(2):
        assert "sold 7 sales 1-" in dataraft("report freeze may sold --release 1").words
    assert "already frozen" in dataraft("report freeze may sold").err
    assert "sold 7 7 43" in dataraft("report verify may").words


def test_a_period_with_a_blocked_date_is_not_frozen_unawares(dataraft, deliver):
    with Path("dataraft.yaml").open("a") as project:
        project.write("  sold: {expression: sum(kg), product: sales, time: day, kind: flow, approved_by: team:ops}")
    shutil.rmtree("lake")
    deliver(1, 5), deliver(2, 500), deliver(3, 7)
    dataraft("run -d 2026-05-01..2026-05-03")
    period = "sold -d 2026-04-01..2026-05-03"
    assert "sales has no rows for 2026-05-02." in dataraft(f"measure {period}").out
    assert (dataraft(f"report freeze may {period}").code, dr.list_reports(dr.Lake("lake"))) == (5, [])
    assert dataraft(f"report freeze may {period} --allow-gaps").code == 0
