"""Rules that see other tables: control totals in a manifest or a footer."""

from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import xlsxwriter
from change_support import held, orders
from support import failures, file, table

import dataraft_core as dr

CONTRACT = dr.Contract({"id": "int64", "net": "decimal(9,2)"})
ADDS_UP = dr.Rule("sum(net) = (SELECT total FROM manifest)", inputs={"manifest": "manifest_{business_date:%Y%m}.csv"})
MAY = {"business_date": "2026-05-31", "stop_on_failure": False}


def lines(source=None, **rules):
    return dr.Product(
        "lines",
        source or file("lines.csv", "id,net", "1,0.10", "2,1234.20"),
        contract=CONTRACT,
        rules=rules,
        outputs="lake",
    )


def test_a_control_total_in_a_manifest_is_an_input_like_any_other():
    product = lines(adds_up=ADDS_UP)
    assert dr.run(product, **MAY).status == "missing"
    file("manifest_202605.csv", "total;rows", "1.234,30;2")
    assert "give its source types=" in dr.check(product, **MAY).checks["adds_up"].message
    file("manifest_202605.csv", "total;rows", "1234,30;2")
    passed = dr.run(product, **MAY)
    assert passed.release.provenance["inputs"]["manifest"]["address"].endswith("manifest_202605.csv")

    file("manifest_202605.csv", "total", "9876.54")
    blocked = dr.run(product, evidence="runs", **MAY)
    assert blocked.digest != passed.digest
    assert blocked.compared == {"adds_up": {"SUM(net)": Decimal("1234.30"), "(SELECT total FROM manifest)": 9876.54}}
    for shown in (repr(blocked), Path(blocked.report_file).read_text()):
        assert "1234.30" in shown
        assert "9876.54" in shown
    assert "9876" not in str(blocked.failure) + str(dr.read_run("runs", blocked.run_id)["checks"])

    assert dr.check(product, "lines.csv", sources={"manifest": table(total=[1234.3])}, **MAY).ok
    rolled_back = dr.rollback(product, passed.release, by="team:ops", reason="A test")
    assert "as it was judged when the rows were delivered" in rolled_back.checks["adds_up"].message


def test_a_manifest_that_is_not_whole_is_an_error():
    file("manifest_202605.csv", "total,rows", "1234.30,2", "1,2,3")
    assert "could not read manifest: line 3" in str(dr.run(lines(adds_up=ADDS_UP), **MAY).failure)


def test_rules_on_rows_and_functions_read_other_tables_too():
    limits = dr.Product("limits", table(most=[100]), outputs="lake")

    def counted(rows: pa.Table, manifest):
        return rows.num_rows == manifest["rows"][0]

    result = dr.check(
        lines(
            small=dr.Rule("net <= (SELECT most FROM limits)", inputs={"limits": limits}),
            counted=dr.Rule(counted, inputs={"manifest": [{"rows": 2}]}),
        )
    )
    assert failures(result) == {"small": 1}
    assert result.failing_rows()["id"].to_pylist() == [2]


def test_the_footer_is_a_table_of_text():
    rules = {
        "adds_up": "sum(net) = (SELECT c2::DECIMAL(9,2) FROM footer WHERE c1 = 'Total')",
        "counted": lambda rows, footer: footer["c3"][0] == str(len(rows)),
    }
    product = lines(dr.Csv("a.csv", footer=1), **rules)
    file("a.csv", "id,net", "1,0.10", "2,0.20", '"Total", 0.30,2', "")
    result = dr.check(product)
    assert result.ok
    assert "Line 4 is skipped as the footer" in repr(result)
    file("a.csv", "id,net", "1,0.10", "2,0.20")
    assert dr.check(product).checks["adds_up"].status == "failed"

    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["id", "net"], [1, 0.1], [2, 0.2], ["Total", 0.3, 2]]):
            sheet.write_row(number, 0, row)
    assert dr.check(lines(dr.Excel("a.xlsx", footer=1), **rules)).ok


def test_a_control_total_of_changes_is_of_the_delivery_as_it_came():
    product = orders(dr.Csv("a.csv", footer=1), rules={"counted": "count(*) = (SELECT c2::INTEGER FROM footer)"})
    for rows in (["1,1,1,U", "2,1,2,U"], ["1,1,1,U", "2,2,,D", "3,2,3,U"]):
        file("a.csv", "id,at,kg,op", *rows, f"END,{len(rows)}")
        dr.run(product)
    assert held() == [(1, 1, 1), (3, 2, 3)]


def test_every_side_of_a_failed_aggregate_is_shown():
    result = dr.check(lines(sized="count(*) BETWEEN 5 AND max(id) * 10 AND NOT min(id) = 1"))
    assert result.compared["sized"] == {"COUNT(*)": 2, "MAX(id) * 10": 20, "MIN(id)": 1}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (lambda: {"a": "id IN (SELECT id FROM other)"}, "it can read only: input, footer"),
        (lambda: {"a": dr.Rule("id > 0", inputs={"other": "a.csv"})}, "never reads its input other"),
        (lambda: {"a": dr.Rule("id > 0", inputs={"footer": "a.csv"})}, "has the table footer already"),
        (lambda: {"a": ADDS_UP, "b": ADDS_UP.replace(inputs={"manifest": "b.csv"})}, "two different inputs"),
        (lambda: {"a": ADDS_UP}, "needs a business_date"),
    ],
)
def test_mistakes_are_refused(rules, message):
    with pytest.raises(dr.DefinitionError, match=message):
        dr.run(lines(**rules()))
