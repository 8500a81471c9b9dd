import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import checked, failures, file, table

import dataraft_core as dr
from dataraft_core.delivery.sql import fetch

KG = {"kg": dr.Column("int64", required=False)}


def test_null_fails_a_rule_unless_it_is_told_to_pass():
    rules = {"strict": "kg >= 5", "lenient": dr.Rule("kg >= 5 -- heavy", nulls="pass")}
    result = checked(table(kg=[7, 4, None]), KG, rules)
    assert failures(result) == {"strict": 2, "lenient": 1}
    assert result.checks["strict"].total == 3


@pytest.mark.parametrize(
    ("bad", "total", "threshold", "status"),
    [(29, 100, 0.29, "passed"), (30, 100, 0.29, "failed"), (1, 100_000, 0, "failed"), (0, 0, 0, "passed")],
)
def test_thresholds_are_compared_exactly(bad, total, threshold, status):
    data = table(kg=pa.array([-1] * bad + [1] * (total - bad), pa.int64()))
    assert checked(data, KG, {"r": dr.Rule("kg > 0", threshold=threshold)}).checks["r"].status == status


@pytest.mark.parametrize(
    "broken",
    [
        "weight > 0",
        "kg",
        "error('x') IS NULL",
        lambda rows: 1 / 0,
        lambda rows: rows.kg,
        lambda rows: [True],
        lambda _: None,
    ],
)
def test_a_broken_rule_blocks_even_under_warn_and_the_others_still_run(broken):
    result = checked(table(kg=[1, -1]), KG, {"broken": dr.Rule(broken, action="warn"), "sound": "kg > 0"})
    assert (result.status, result.checks["broken"].status) == ("blocked", "error")
    assert (list(result.rule_errors), failures(result)) == (["broken"], {"sound": 1})


def by_arrow(rows: pa.Table):
    return pc.less(rows["kg"], 9)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    ("rule", "failed", "total"),
    [
        ("count(*) >= 100", 1, 1),
        ("mean(kg) = 4", 0, 1),
        ("(SELECT count(*) FROM input) = 5", 0, 1),
        ("kg <= (SELECT avg(kg) FROM input)", 2, 5),
        ("kg < max(kg) OVER ()", 1, 5),
        ("count(*) OVER (PARTITION BY kg) = 1", 2, 5),
        ("NOT EXISTS (SELECT 1 FROM input other WHERE other.kg = input.kg + 1)", 2, 5),
        (lambda rows: rows.kg.sum() == 20, 0, 1),
        (lambda rows: ~rows.kg.duplicated(), 1, 5),
        (by_arrow, 1, 5),
    ],
)
def test_rules_that_see_the_whole_delivery(rule, failed, total):
    check = checked(table(kg=[1, 7, 1, 2, 9]), KG, {"r": rule}).checks["r"]
    assert (check.failed, check.total) == (failed, total)


def test_a_sorted_series_still_names_the_right_rows():
    result = checked(table(kg=[9, 1, 5]), KG, {"r": lambda rows: rows.sort_values("kg").kg < 9})
    assert result.failing_rows("r")["kg"].to_pylist() == [9]


def test_neither_a_rule_nor_the_caller_can_change_checked_rows():
    def meddle(rows):
        rows.loc[0, "kg"] = -1.0
        return True

    frame = pd.DataFrame({"kg": [1.0]})
    result = checked(frame, {"kg": "float64"}, {"meddle": meddle})
    frame.loc[0, "kg"] = -2.0
    assert result.collect()["kg"].to_pylist() == [1.0]


@pytest.mark.parametrize("query", ["FROM read_text('secret.txt')", "LOAD httpfs", "SELECT 1; SELECT 2"])
def test_the_sql_engine_itself_refuses_files_extensions_and_second_statements(query):
    file("secret.txt", "secret")
    with pytest.raises(Exception, match="disabled by config|single SELECT"):
        fetch(query, {})


def test_the_business_date_is_a_parameter_and_without_one_the_rule_is_skipped():
    rules = {"today": "d = $business_date"}
    product = dr.Product("p", table(d=["2026-05-04"]), contract=dr.Contract({"d": "date"}), rules=rules)
    days = ("2026-05-04", "2026-05-05", None)
    found = [(r.checks["today"].status, r.validation) for r in (dr.check(product, business_date=day) for day in days)]
    assert found == [("passed", "passed"), ("failed", "failed"), ("skipped", "warning")]


@pytest.mark.parametrize("known", [[1, 2], [1, 2, 2**60], [1.0, 2.0, 2.5], ["1", "2", "x"]])
def test_a_reference_passes_nulls_and_converts_its_table_exactly(known):
    result = checked(table(kg=[1, None, 3, -(2**63)]), KG, {"r": dr.Reference("kg", to=table(id=known), on="id")})
    assert result.failing_rows("r")["kg"].to_pylist() == [3, -(2**63)]


def test_a_composite_reference():
    rules = {"r": dr.Reference(["a", "b"], to=table(x=["k", "m"], y=[1, 2]), on=["x", "y"], action="warn")}
    result = checked(table(a=["k", "k", "z"], b=[1, 2, None]), rules=rules)
    assert (result.checks["r"].status, result.failing_rows("r")["_row"].to_pylist()) == ("warning", [2])
    assert result.failing_rows().num_rows == 0


def quarantine(rule, threshold=0.5):
    return dr.Rule(rule, action="quarantine", threshold=threshold)


def test_quarantine_sets_rows_aside_whatever_the_index():
    result = checked(pd.DataFrame({"x": [7, -7, 8]}, index=[0, 0, 1]), {"x": "int64"}, {"r": quarantine("x >= 0")})
    assert (result.collect().to_pydict(), result.quarantined().to_pydict()) == ({"x": [7, 8]}, {"x": [-7]})
    assert (result.checks["r"].status, result.rows_read, result.rows) == ("warning", 3, 2)


def test_quarantine_above_its_ceiling_blocks():
    assert checked(table(kg=[1, -1, -2]), KG, {"r": quarantine("kg >= 0")}).status == "blocked"


@pytest.mark.usefixtures("small_pieces")
def test_other_checks_see_what_quarantine_leaves():
    data, columns = table(id=[1, 1, 2, 3], kg=[5, -5, 4, 99]), {"id": "int64", "kg": "int64"}
    rules = {"sign": quarantine("kg >= 0"), "again": quarantine(lambda rows: rows.kg != -5)}
    result = checked(data, columns, rules | {"light": dr.Rule("kg < 50", action="warn")}, key="id")
    assert (result.rows, failures(result)) == (3, {"sign": 1, "again": 1, "light": 1})
    assert result.failing_rows()["_checks"].to_pylist() == [["sign", "again"]]
    assert result.failing_rows("light")["_row"].to_pylist() == [4]


def test_failing_rows_are_not_capped():
    assert checked(table(kg=range(300_000)), KG, {"r": "kg < 0"}).failing_rows("r").num_rows == 300_000


def test_a_waiver_covers_one_delivery_and_never_looks_green(lake):
    contract = dr.Contract({"kg": dr.Column("int64", max=5)})
    product = dr.Product("p", table(kg=[9]), contract=contract, rules={"light": "kg < 5"}, outputs=lake)
    waiver = dr.Waiver(["light", "max:kg"], digest=dr.check(product).digest, by="team:ops", reason="weighed twice")
    with pytest.raises(dr.ContractError, match="another delivery"):
        dr.run(product, table(kg=[8]), waiver=waiver)
    result = dr.run(product, waiver=waiver, evidence="runs")
    assert (result.checks["light"].status, result.validation) == ("waived", "warning")
    assert result.release.provenance["waivers"] == dr.read_run("runs", result.run_id)["waivers"] == [waiver.describe()]


def test_only_rules_and_value_constraints_can_be_waived():
    product = dr.Product("p", table(kg=[1]), contract=dr.Contract({"kg": "int64"}), rules={"r": "absent > 0"})
    waiver = dr.Waiver("r", digest=dr.check(product).digest, by="team:ops", reason="none")
    assert dr.check(product, waiver=waiver).checks["r"].status == "error"
    with pytest.raises(dr.DefinitionError, match="cannot be waived"):
        dr.check(product, waiver=waiver.replace(checks="not_null:kg"))


@pytest.mark.parametrize(
    "verdicts",
    [
        [],
        [True],
        [dr.Verdict("v", False, [False, True])],
        [dr.Verdict("v", "False")],
        [dr.Verdict("v", True, [0])],
        [dr.Verdict("v", False, [2])],
    ],
)
def test_a_malformed_verdict_is_an_error(verdicts):
    class Validator:
        def evaluate(self, delivery, context):
            return verdicts

    assert checked(table(kg=[1, 2]), KG, {"r": quarantine(Validator())}).checks["r"].status == "error"


def test_a_function_that_fails_only_mistyped_rows_is_not_green():
    result = checked(table(a=["z"], b=[-1]), {"a": "int64", "b": "int64"}, {"r": lambda rows: rows.b > 0})
    assert result.checks["r"].status == "skipped"


def test_a_function_may_ask_for_polars():
    def light(rows: pl.DataFrame):
        return rows["kg"] < 2

    assert failures(checked(table(kg=[1, 2]), KG, {"r": light})) == {"r": 1}


def test_a_function_rule_gets_the_business_date():
    rules = {"today": lambda rows, business_date: rows["day"] == business_date.day}
    product = dr.Product("p", table(day=[4, 5]), rules=rules)
    assert dr.check(product, business_date="2026-05-04").checks["today"].failed == 1
    assert dr.check(product).checks["today"].status == "skipped"
    with pytest.raises(dr.DefinitionError, match="needs a business_date, for the rule today"):
        dr.run(product)
