"""The sender's report tells someone who knows no code which file is at fault, and what to do."""

import html
import re
from pathlib import Path

import pytest
from support import file

import dataraft_core as dr

ORDERS = ["id,currency,total", "1,EUR,10.00", "2,EUR,20.00", "3,EUR,1030.00"]
LINES = ["order_id,net", "1,10.00", "2,20.00", "3,1000.00", "3,30.00"]


def page(orders=ORDERS, lines=LINES, control=("total", "1060.00"), encoding="utf-8"):
    """The sentences under "Must be fixed", and all text that is not folded away."""
    for name, rows in {"orders": orders, "lines": lines, "control": control}.items():
        if rows:
            file(f"in/{name}.csv", *rows, encoding=encoding)
    columns = {"id": "int64", "currency": dr.Column("string", allowed=["EUR"]), "total": "decimal(12,2)"}
    parent = dr.Product("orders", "in/orders.csv", contract=dr.Contract(columns, key="id"), outputs="lake")
    rules = {
        "known": dr.Reference("order_id", to=parent, on="id"),
        "positive": "net > 0",
        "as_sent": dr.Rule("sum(net) = (SELECT total FROM control)", inputs={"control": "in/control.csv"}),
    }
    contract = dr.Contract({"order_id": "int64", "net": "decimal(12,2)"})
    child = dr.Product("lines", "in/lines.csv", contract=contract, rules=rules, outputs="lake")
    adds_up = {"adds_up": "(SELECT sum(total) FROM orders) = (SELECT sum(net) FROM lines)"}
    dr.check(dr.Bundle("close", [parent, child], rules=adds_up)).write_report("report.html")
    verdict, _, text = Path("report.html").read_text().partition("</header>")
    assert re.search("<h1>Not (accepted|complete)", verdict)
    must_fix = re.findall(r"<h3>(.*?) <span", text.partition("Only noted")[0])
    return must_fix, " ".join(html.unescape(re.sub(r"<details.*?</details>|<.*?>", "", text)).split())


@pytest.mark.parametrize(
    ("files", "problem", "words"),
    [
        ({"orders": ORDERS[:-1]}, "orders.csv lacks 1 row that lines.csv refers to by id", "send all of it"),
        (
            {"lines": LINES[:-1]},
            "The sum of net in lines.csv must equal the total in control.csv",
            "is 1030.00. The total in control.csv is 1060.0. The difference is 30.00.",
        ),
        ({"lines": [*LINES[:-1], "3,thirty"]}, "lines.csv: net: not a number", "Line 5 thirty"),
        ({"lines": [*LINES, "3,0"]}, "lines.csv: net must be above 0", "Line 6 0"),
        ({"control": ["total", '"1,060.00"']}, "A figure in control.csv cannot be read", "such as 1200.50"),
        ({"control": None}, "control.csv has not been received", "Send it"),
        (
            {"orders": [row.rpartition(",")[0] for row in ORDERS]},
            "orders.csv: The column total is missing",
            "2 decimals",
        ),
        ({"orders": [*ORDERS, "4,€,0"], "encoding": "cp1252"}, "orders.csv could not be read", "CSV UTF-8"),
        ({"orders": [*ORDERS, "4,EUR ,0"]}, "orders.csv: currency must be one of: EUR", "EUR(a space)"),
        ({"orders": [*ORDERS, "4,\u200fEUR,0"]}, "orders.csv: currency must be one of: EUR", "(hidden mark U+200F)EUR"),
        ({"orders": [*ORDERS, ORDERS[1]]}, "orders.csv: The same id occurs more than once", "(also in line 2)"),
    ],
)
def test_one_cause_is_one_problem_in_plain_words(files, problem, words):
    must_fix, text = page(**files)
    assert (must_fix, words in text) == ([problem], True), text
    assert not re.search(r"SELECT|sum\(|\w=", text)


def test_a_total_below_the_table_is_named_by_its_line():
    source = dr.Csv(file("pay.csv", "id,amount", "1,10", "2,15", "Total,30"), footer=1)
    rules = {"adds_up": "sum(amount) = (SELECT c2::INT FROM footer)"}
    dr.check(dr.Product("pay", source, rules=rules)).write_report("report.html")
    assert "The figure in line 4 of pay.csv is 30. The difference is 5." in Path("report.html").read_text()
