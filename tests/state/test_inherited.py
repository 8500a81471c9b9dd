"""Gaps and waivers one step downstream, and what a report and `clean` make of them."""

import pytest
from sender_support import send, tx
from state_support import build, deliver, made_from, mart_of, may, sales_with, waive, weights

import dataraft_core as dr

SALES = sales_with()
TOTALS = made_from(SALES)
MART = mart_of(SALES)
TOP = mart_of(MART, "top")
LAKE = dr.Lake("lake")


def figure(product, first=1, last=3):
    metric = dr.Metric("weight", "sum(kg)", time="day", kind="flow", approved_by="team:finance")
    return dr.measure(metric, LAKE.release(product.id), between=(may(first), may(last)))


@pytest.mark.parametrize("blocked", [1, 2, 3])
def test_a_blocked_day_is_a_gap_of_everything_downstream(blocked):
    for day in (1, 2, 3):
        deliver(SALES, day, -1 if day == blocked else 1)
    build(MART), build(TOP)
    assert LAKE.release("top").gaps == [("sales", may(blocked), None)]
    with pytest.raises(dr.MetricError, match=f"top was made when sales had no rows for 2026-05-0{blocked}"):
        dr.freeze_report(LAKE, "may", figure(TOP))
    [gap] = dr.freeze_report(LAKE, "may", figure(TOP), allow_gaps=True).gaps
    deliver(SALES, blocked, 1), dr.sync(TOP)
    assert (LAKE.release("top").gaps, dr.read_report(LAKE, "may").gaps, dr.verify_report(LAKE, "may").ok) == (
        [],
        [gap],
        True,
    )


def test_a_figure_may_rest_on_any_row_that_was_read_and_needs_its_own_dates_too():
    deliver(SALES, 1, 1), deliver(SALES, 3, 1), build(MART)
    assert figure(MART, 3, 4).gaps.endswith("sales had no rows for 2026-05-02, 2026-05-04.")


def test_a_table_that_is_measured_whole_has_its_own_holes():
    deliver(SALES, 1, 1), deliver(SALES, 2, -1)
    assert dr.measure(dr.Metric("all", "sum(kg)"), LAKE.release("sales")).gaps.endswith("has no rows for 2026-05-02.")


def test_a_sender_who_turns_out_to_have_been_expected_is_a_gap():
    senders = tx(None)
    totals = made_from(senders)
    send(senders, "a", 1, 1), send(senders, "a", 2, 2), build(totals, 1, 2), send(senders, "b", 1, 3), dr.sync(totals)
    assert LAKE.release("totals").gaps == [("tx", may(2), "b")]


def test_waivers_are_inherited_until_their_rows_are_replaced():
    deliver(SALES, 1, 1), waive(SALES, 2, -1), deliver(SALES, 3, 1), build(TOTALS, 1, 2, 3)
    mart = mart_of(TOTALS)
    build(mart)
    [waiver] = LAKE.release("mart").waivers
    assert (waiver["product"], waiver["business_date"], waiver["by"]) == ("sales", "2026-05-02", "team:ops")
    assert dr.freeze_report(LAKE, "all", figure(mart)).waivers == [waiver]
    assert dr.freeze_report(LAKE, "one", figure(TOTALS, 3, 3)).waivers == []
    deliver(SALES, 2, 1), dr.sync(mart)
    assert (LAKE.release("mart").waivers, "Waived in sales 2026-05-02" in repr(dr.read_report(LAKE, "all"))) == (
        [],
        True,
    )


def test_a_waiver_of_a_product_with_no_port_is_inherited():
    sales = sales_with(outputs={})
    waiver = dr.Waiver(["min:kg"], digest=deliver(sales, 1, -1).digest, by="team:ops", reason="A return")
    deliver(made_from(sales), 1, -1, waiver=waiver)
    assert [waiver["product"] for waiver in LAKE.release("totals").waivers] == ["sales"]


def test_a_stale_figure_is_not_frozen():
    good = deliver(SALES, 1, 1)
    deliver(SALES, 1, 100), deliver(SALES, 2, 2), build(TOTALS, 1, 2)
    dr.rollback(SALES, good.release, partitions=[may(1)], by="team:ops", reason="Wrong")
    with pytest.raises(dr.MetricError, match="is stale, since sales for 2026-05-01 was rolled back"):
        dr.freeze_report(LAKE, "may", figure(TOTALS, 1, 2), allow_gaps=True)
    assert dr.freeze_report(LAKE, "second", figure(TOTALS, 2, 2)).measurements[0].value == 2


def test_clean_keeps_the_rows_behind_a_frozen_mart():
    read = [deliver(SALES, day, day) for day in (1, 2, 3)][-1].release
    build(MART), dr.freeze_report(LAKE, "may", figure(MART))
    for day in (1, 2, 3):
        deliver(SALES, day, 50)
    dr.sync(MART), LAKE.clean(keep=1, apply=True)
    assert (LAKE.release("sales", read.id).collect()["kg"].to_pylist(), weights(MART)[1]) == ([1, 2, 3], 50)


def test_a_report_on_one_day_pins_no_other_days_files(tmp_path):
    read = [deliver(SALES, day, day) for day in (1, 2, 3)][-1].release
    files = read.files_by_partition()
    build(TOTALS, 1, 2, 3), dr.freeze_report(LAKE, "second", figure(TOTALS, 2, 2))
    for day in (1, 2, 3):
        deliver(SALES, day, 50)
    dr.sync(TOTALS), LAKE.clean(keep=1, apply=True)
    assert [day.day for day, [name] in files.items() if (tmp_path / "lake/products/sales" / name).exists()] == [2]
    assert len(list(tmp_path.glob("lake/products/totals/*.parquet"))) == 4
    kept = LAKE.release("sales", read.id)
    assert (kept.only([may(2)]).collect()["kg"].to_pylist(), dr.verify_report(LAKE, "second").ok) == ([2], True)
    with pytest.raises(dr.NoReleaseError, match="removed by clean"):
        kept.collect()
    assert LAKE.verify().ok


def test_clean_hides_no_waiver_whose_row_is_live_and_keeps_no_old_row_for_it():
    deliver(SALES, 1, 1)
    waived = waive(SALES, 2, -1).release
    deliver(SALES, 3, 1), LAKE.clean(keep=1, apply=True)
    assert waived in LAKE.releases("sales")
    deliver(SALES, 1, 2), LAKE.clean(keep=1, apply=True)
    assert (waived in LAKE.releases("sales"), len(LAKE.release("sales").waivers)) == (False, 1)


def test_the_log_has_all_that_happened_whatever_is_cleaned(monkeypatch):
    monkeypatch.setenv("LOGNAME", "etl")
    first = deliver(SALES, 1, 1, by="team:sales", reason="First load")
    waived = waive(SALES, 1, -1)
    dr.rollback(SALES, first.release, partitions=[may(1)], by="team:finance", reason="No returns")
    build(TOTALS, 1), LAKE.clean(keep=1, apply=True)
    entries = dr.log(LAKE, "sales")
    assert [(each.kind, each.by, each.reason) for each in entries] == [
        ("delivery", "team:sales", "First load"),
        ("blocked", None, None),
        ("delivery", None, None),
        ("waiver", "team:ops", "A return"),
        ("rollback", "team:finance", "No returns"),
    ]
    assert ({each.account for each in entries}, {each.digest for each in entries[1:4]}) == ({"etl"}, {waived.digest})
    assert (entries[2].replaced, dr.log(LAKE)[-1].product) == (first.release.id, "totals")
    with pytest.raises(dr.LakeError, match="no product 'sale'"):
        dr.log(LAKE, "sale")
