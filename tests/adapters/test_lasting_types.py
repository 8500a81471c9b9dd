"""What one day's file looks like does not bind the next."""

from datetime import date

import pandera.pandas as pandera
import pytest
from support import file, table

import dataraft_core as dr

TWO = dr.Contract({"a": "int64", "b": "string"})


@pytest.mark.parametrize("lines", [["a,b", "1,x,", "2,y,"], ["a,b,", "1,x", "2,y"], ["a,b", '1,"x"\t', '"2" ,y']])
def test_a_last_separator_or_a_blank_after_a_quote_changes_nothing(lines):
    rows = dr.check(dr.Product("p", file("a.csv", *lines), contract=TWO)).collect()
    assert rows.to_pylist() == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]


def test_a_separator_after_only_some_rows_is_a_fault():
    assert dr.check(dr.Product("p", file("a.csv", "a,b", "1,x", "2,5,"), contract=TWO)).status == "blocked"


@pytest.mark.parametrize(
    ("text", "advice", "expression"),
    [
        ("1777939200", "to_timestamp", "to_timestamp(t)::TIMESTAMP"),
        ("2026-05-05T00:00:00.0000001", "CAST", "CAST(t AS TIMESTAMP)"),
    ],
)
def test_a_time_that_is_refused_is_shown_a_way_on(text, advice, expression):
    product = dr.Product("p", file("a.csv", "t", text), contract=dr.Contract({"t": "timestamp"}))
    assert advice in str(dr.check(product).failure)
    mended = product.replace(transform=f"SELECT * REPLACE ({expression} AS t) FROM input")
    assert dr.check(mended).collect()["t"][0].as_py().date() == date(2026, 5, 5)


def test_a_new_key_in_an_object_is_named():
    source = file("a.jsonl", '{"o": {"a": 1, "added": 2}}')
    result = dr.check(dr.Product("p", source, contract=dr.Contract({"o": "struct<a: int64>"})))
    assert "keys that the type lacks: added" in str(result.failure)


@pytest.mark.parametrize("types", [{}, {"note": "string"}])
def test_columns_that_a_transform_hands_on_are_read_by_the_contract(types):
    columns = {"n": "int64", "at": "string", "zip": "string", "note": dr.Column("string", required=False)}
    source = dr.Csv(file("a.csv", "AT;Zip", "2026-05-05T10:00:00;10115"), types=types)
    product = dr.Product("p", source, transform="SELECT 1 AS n, * FROM input", contract=dr.Contract(columns))
    assert dr.check(product).collect().to_pylist() == [
        {"n": 1, "at": "2026-05-05T10:00:00", "zip": "10115", "note": None}
    ]


def test_a_transform_may_still_drop_rows_that_do_not_fit():
    source = file("a.csv", "a,b", "1,10", "none,20")
    product = dr.Product("p", source, transform="SELECT * FROM input WHERE a <> 'none'", contract=TWO)
    assert dr.check(product).collect().to_pylist() == [{"a": 1, "b": "10"}]


def test_an_unchanged_row_is_unchanged_however_an_extra_column_is_guessed(lake):
    contract = dr.Contract({"id": "int64", "at": "int64"}, key="id", allow_extra=True)
    product = dr.Product("p", contract=contract, changes=dr.Changes(order_by="at"), outputs=lake)
    dr.run(product, file("a.csv", "id,at,v", "1,1,5", "2,1,x"))
    assert dr.run(product, file("a.csv", "id,at,v", "1,1,5", "3,1,2.5")).changes.unchanged == 1


@pytest.mark.parametrize(("kg", "status"), [(5, "passed"), (50, "warning"), (-1, "failed")])
def test_a_pandera_check_that_only_warns_is_a_warning(kg, status):
    checks = [pandera.Check.ge(0), pandera.Check.le(10, raise_warning=True)]
    schema = pandera.DataFrameSchema({"kg": pandera.Column(int, checks)})
    assert (
        dr.check(dr.Product("p", table(kg=[kg]), rules={"schema_of_ours": schema})).checks["schema_of_ours"].status
        == status
    )


def test_an_offset_counts_even_if_arrow_is_told_to_ignore_zones(monkeypatch):
    monkeypatch.setenv("PYARROW_IGNORE_TIMEZONE", "1")
    product = dr.Product("p", file("a.csv", "t", "2026-2-3 10:00+02"), contract=dr.Contract({"t": "timestamptz"}))
    assert dr.check(product).collect()["t"][0].as_py().isoformat() == "2026-02-03T08:00:00+00:00"
