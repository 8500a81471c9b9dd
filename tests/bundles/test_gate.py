"""What a bundle checks before it writes anything, and what it refuses to be."""

import json
from datetime import date
from pathlib import Path

import pytest
from bundle_support import ADDS_UP, by_member, close, delivery, sums
from support import file, files_here, table

import dataraft_core as dr


def attempt(bundle, sources, **options):
    return dr.run(bundle, sources=sources, stop_on_failure=False, **options)


def test_members_are_released_together(lake):
    result = dr.run(close(), sources=delivery(5, 7))
    assert (result.status, by_member(result)) == ("published", {"orders": "published", "lines": "published"})
    assert {name: check.status for name, check in result.checks.items()} == {
        "adds_up": "passed",
        "references/lines/known": "passed",
    }
    assert result.release == lake.bundle("close")
    assert lake.bundle("close")["lines"] == lake.release("lines") == result.members["lines"].release
    assert sums(result.release) == (12, 12)
    assert "2 of 2 members published" in str(result)


def test_one_blocked_member_keeps_all_out(lake):
    first = dr.run(close(), sources=delivery(5))
    result = attempt(close(), delivery(6, -1))
    assert (result.status, by_member(result)) == ("blocked", {"orders": "completed", "lines": "blocked"})
    assert "No member of close was published" in str(result.failure)
    assert lake.bundle("close") == first.release
    assert lake.release("orders") == first.members["orders"].release


def test_one_run_shows_the_problems_of_every_member_and_of_the_bundle():
    sources = {"orders": table(id=[1, 1], total=[5, 5]), "lines": table(order_id=[1, 9], net=[-1, 2])}
    result = attempt(close(), sources)
    for name in ("unique_key", "positive", "known", "adds_up"):
        assert name in str(result.failure)
    page = Path(result.report_file).read_text()
    assert all(words in page for words in ("orders: ", "lines: ", "sum(total)"))


def test_a_missing_member_does_not_hide_the_problems_of_another():
    result = attempt(close(sources=("absent.csv", table(order_id=[1], net=[-1]))), None)
    assert (result.status, by_member(result)) == ("blocked", {"orders": "missing", "lines": "blocked"})
    assert result.checks["adds_up"].status == "skipped"


def test_a_total_that_differs_blocks_and_shows_both_sides(lake):
    result = attempt(close(), {**delivery(5, 7), "lines": table(order_id=[1], net=[5])})
    assert result.status == "blocked"
    assert list(result.compared["adds_up"].values()) == [12, 5]
    assert lake.products() == []


def test_check_writes_nothing():
    result = dr.check(close(), sources=delivery(5))
    assert (result.status, result.release, files_here()) == ("completed", None, [])


def test_rules_see_whole_tables_as_they_would_be_afterwards():
    months = dr.Monthly("month", start="2026-01")
    bundle = close(partition_by=months, rules={"adds_up": ADDS_UP, "small": "(SELECT sum(total) FROM orders) < 10"})
    january, february = date(2026, 1, 1), date(2026, 2, 1)
    dr.run(bundle, sources=delivery(6, month=january), business_date="2026-01")
    dr.run(bundle, sources=delivery(7, month=january), business_date="2026-01")
    assert attempt(bundle, delivery(3, first=2, month=february), business_date="2026-02").status == "blocked"
    assert sums(dr.run(bundle, sources=delivery(2, first=2, month=february), business_date="2026-02").release) == (9, 9)


def test_a_parent_cannot_drop_a_key_that_a_child_uses(lake):
    bundle = close(rules={})
    dr.run(bundle, sources=delivery(5, 7))
    result = attempt(bundle, {"orders": delivery(5)["orders"]}, members=["orders"])
    assert (result.status, result.checks["references/lines/known"].failed) == ("blocked", 1)
    assert dr.run(bundle, sources=delivery(5)).status == "published"


def test_some_members_are_delivered_with_the_others_as_released(lake):
    first = dr.run(close(), sources=delivery(5, 7))
    split = table(order_id=[1, 2, 2], net=[5, 3, 4])
    result = dr.run(close(), sources={"lines": split}, members=["lines"])
    assert list(result.members) == ["lines"]
    assert (result.release["orders"], result.release["lines"].rows) == (first.release["orders"], 3)
    assert attempt(close(), {"lines": split.slice(1)}, members=["lines"]).status == "blocked"


def test_a_member_that_is_left_out_needs_a_release_if_a_rule_reads_it():
    assert attempt(close(), {"orders": delivery(5)["orders"]}, members=["orders"]).status == "missing"


def test_an_unchanged_member_keeps_its_release(lake):
    bundle = close(orders_to={"copy": "orders.csv"})
    first = dr.run(bundle, sources=delivery(5, 7))
    second = dr.run(bundle, sources={**delivery(5, 7), "lines": table(order_id=[1, 2, 2], net=[5, 3, 4])})
    assert by_member(second) == {"orders": "cached", "lines": "published"}
    assert second.release["orders"] == first.release["orders"]
    third = dr.run(bundle, sources={"orders": delivery(5, 7)["orders"]}, members=["orders"])
    assert (third.status, third.release) == ("cached", second.release)


def test_a_port_that_is_added_gets_an_unchanged_member():
    dr.run(close(), sources=delivery(5))
    dr.run(close(orders_to={"copy": "orders.csv"}), sources=delivery(5))
    assert Path("orders.csv").read_text().splitlines()[1:] == ["1,5"]


def test_a_rule_reads_a_control_total_and_a_function_gets_the_members():
    rules = {
        "total": dr.Rule("(SELECT sum(net) FROM lines) = (SELECT total FROM manifest)", inputs={"manifest": "m.csv"}),
        "as_many": lambda orders, lines: len(orders) == len(lines),
    }
    assert attempt(close(rules=rules), delivery(5, 7)).status == "missing"
    file("m.csv", "total", "13")
    assert attempt(close(rules=rules), delivery(5, 7)).checks["total"].status == "failed"
    result = dr.run(close(rules=rules), sources={**delivery(5, 7), "manifest": table(total=[12])})
    assert (result.checks["as_many"].status, result.inputs["manifest"]["rows"]) == ("passed", 1)


def test_rule_errors_cover_the_members_and_the_bundle():
    def broken(orders):
        raise ValueError("no")

    bundle = close(rules={"own": broken})
    orders, lines = bundle.members
    lines = lines.replace(rules={"theirs": lambda rows: 1 / 0})
    assert set(attempt(bundle.replace(members=[orders, lines]), delivery(5)).rule_errors) == {"own", "lines/theirs"}


def test_a_waiver_names_the_digest_of_the_bundle_or_of_a_member(lake):
    sources = {"orders": table(id=[1], total=[5]), "lines": table(order_id=[1], net=[-1])}
    blocked = attempt(close(), sources)
    waivers = [
        dr.Waiver(["adds_up"], digest=blocked.digest, by="team:finance", reason="A credit"),
        dr.Waiver(["positive"], digest=blocked.members["lines"].digest, by="team:finance", reason="A credit"),
    ]
    assert attempt(close(), sources, waiver=waivers[0]).status == "blocked"
    assert attempt(close(), {**sources, "orders": table(id=[1], total=[6])}, waiver=waivers).status == "blocked"
    assert attempt(close(), sources, waiver=waivers).checks["adds_up"].status == "waived"
    assert lake.bundle("close").provenance["waivers"][0]["checks"] == ["adds_up"]


def test_evidence_has_the_bundle_and_each_member():
    result = dr.run(close(), sources=delivery(5), evidence="evidence")
    records = {
        record["product"]: record for record in map(json.loads, map(Path.read_text, Path("evidence").glob("*.json")))
    }
    assert set(records) == {"close", "orders", "lines"}
    assert records["close"]["release"]["members"] == dict(result.release.release_ids)


def test_a_member_reads_another_as_it_is_delivered(lake):
    orders = dr.Product("orders", outputs=lake)
    totals = dr.Product("totals", orders, transform="SELECT sum(total)::BIGINT AS total FROM input", outputs=lake)
    result = dr.run(dr.Bundle("close", [totals, orders]), sources={"orders": table(total=[2, 3])})
    assert result.release["totals"].collect().to_pydict() == {"total": [5]}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a, b: dr.Bundle("close", []), "at least one member"),
        (lambda a, b: dr.Bundle("a", [a, b]), "an id of their own"),
        (lambda a, b: dr.Bundle("close", [a, b], rules={"r": "(SELECT 1 FROM c) = 1"}), "must read a member"),
        (lambda a, b: dr.Bundle("close", [a, b.replace(outputs="b.csv")]), "must be a Lake"),
        (lambda a, b: dr.Bundle("close", [a, b.replace(outputs="other")]), "share one lake"),
        (lambda a, b: dr.Bundle("close", [a, b], execution=dr.ExecutionConfig(engine="spark")), "Spark cannot"),
        (
            lambda a, b: dr.Bundle(
                "close", [a.replace(partition_by=dr.Daily("d")), b.replace(partition_by=dr.Monthly("d"))]
            ),
            "the same periods",
        ),
    ],
)
def test_what_cannot_be_one_release_is_refused(make, message):
    a, b = (dr.Product(id, table(n=[1]), outputs="lake") for id in "ab")
    with pytest.raises(dr.DefinitionError, match=message):
        dr.validate(make(a, b))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "x.csv"}, "Pass sources="),
        ({"members": ["refunds"]}, "members= takes"),
        ({"sources": {"refunds": "x.csv"}}, "has no 'refunds'"),
        ({"sources": {"orders": "x.csv"}, "members": ["lines"]}, "leaves out"),
    ],
)
def test_wrong_arguments_are_refused(options, message):
    with pytest.raises(dr.DefinitionError, match=message):
        dr.run(close(), **options)


def test_a_bundles_validation_is_the_worst_of_its_checks_and_its_members():
    assert dr.check(close(), sources=delivery(5)).validation == "passed"
    assert (
        dr.check(
            close(rules={"large": dr.Rule("(SELECT count(*) FROM orders) > 9", "warn")}), sources=delivery(5)
        ).validation
        == "warning"
    )
    assert dr.check(close(), sources=delivery(-5)).validation == "failed"
