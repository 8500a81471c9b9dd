"""The gate's counts equal those of a plain row-by-row reference, whatever the pieces, threads and input form."""

import csv
import re
from collections import Counter
from unittest import mock

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import failures

import dataraft_core as dr

STORED = pa.schema({"n": pa.float64(), "x": pa.float64(), "s": pa.string(), "k": pa.int64()})
KNOWN = [0, 1, 2, 5]

rows = st.lists(
    st.fixed_dictionaries(
        {
            "n": st.sampled_from([None, -3.0, 0.0, 1.0, 2.0, 7.0, 2.5, 300.0]),
            "x": st.sampled_from([None, float("nan"), -1.5, -0.0, 0.0, 0.25, 8.0]),
            "s": st.sampled_from([None, "a", "AB", "A1", "äb", "abc", "a,b", 'q"', "A\n"]),
            "k": st.integers(0, 6),
        }
    ),
    max_size=25,
)
columns = st.fixed_dictionaries(
    {
        "n": st.builds(dr.Column, st.just("int8"), st.booleans(), min=st.none() | st.integers(-3, 2)),
        "x": st.builds(
            dr.Column, st.just("float64"), st.booleans(), max=st.none() | st.just(0.25), unique=st.booleans()
        ),
        "s": st.builds(
            dr.Column,
            st.just("string"),
            st.booleans(),
            allowed=st.none() | st.just(["a", "AB"]),
            pattern=st.sampled_from([None, "[A-Z]{2}", r"[A-Z]\d", "a|abc", ".b"]),
            max_length=st.none() | st.just(2),
        ),
        "k": st.just(dr.Column("int64")),
    }
)


def reference(data, contract, sieve):
    """Each check's failing rows, one row at a time."""
    broken = {}

    def fail(name, number):
        broken.setdefault(name, []).append(number)

    mistyped = {number for number, row in enumerate(data, 1) if row["n"] in (2.5, 300)}
    kept = {}
    for number, row in enumerate(data, 1):
        row = {name: None if value != value else value for name, value in row.items()}
        if number in mistyped:
            fail("type:n", number)
            row["n"] = None
        if sieve and row["k"] == 6:
            fail("sieve", number)
        else:
            kept[number] = row
    for number, row in kept.items():
        for name, column in contract.columns.items():
            value = row[name]
            if value is None:
                if column.required and not (name == "n" and number in mistyped):
                    fail(f"not_null:{name}", number)
                continue
            verdicts = {
                "min": column.min is None or value >= column.min,
                "max": column.max is None or value <= column.max,
                "allowed": column.allowed is None or value in column.allowed,
                "pattern": column.pattern is None or re.fullmatch(column.pattern, value),
                "length": column.max_length is None or len(value) <= column.max_length,
                "unique": not column.unique or sum(other[name] == value for other in kept.values()) == 1,
            }
            for kind in (kind for kind, passed in verdicts.items() if not passed):
                fail(f"{kind}:{name}", number)
        key = tuple(row[name] for name in contract.key)
        keys = Counter(tuple(other[name] for name in contract.key) for other in kept.values())
        if key and None not in key and keys[key] > 1:
            fail("unique_key", number)
        if number not in mistyped and (None in (row["n"], row["x"]) or row["n"] < row["x"]):
            fail("ordered", number)
        if row["k"] not in KNOWN:
            fail("known", number)
    return broken


def in_form(data, form, size):
    arrow = pa.Table.from_pylist(data, STORED)
    if form == "parquet":
        pq.write_table(arrow, "data.parquet", row_group_size=size * 4)
    elif form == "csv":
        with open("data.csv", "w", newline="", encoding="utf-8") as text:  # noqa: PTH123
            csv.writer(text).writerows([STORED.names, *([row[name] for name in STORED.names] for row in data)])
    return {"arrow": arrow, "pandas": arrow.to_pandas(), "polars": pl.from_arrow(arrow)}.get(form, f"data.{form}")


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(
    rows,
    columns,
    st.sampled_from([[], ["k"], ["k", "s"], ["s", "n"]]),
    st.booleans(),
    st.integers(1, 9),
    st.integers(1, 4),
)
def test_counts_and_rows_match_the_reference(data, declared, key, sieve, size, threads):
    declared |= {name: declared[name].replace(required=True) for name in key}
    contract = dr.Contract(declared, key=key, allow_empty=True)
    rules = {"ordered": "n >= x", "known": dr.Reference("k", to=pa.table({"k": KNOWN}))}
    rules |= {"sieve": dr.Rule("k <> 6", action="quarantine", threshold=1)} if sieve else {}
    product, expected = dr.Product("p", contract=contract, rules=rules), reference(data, contract, sieve)
    with (
        mock.patch("dataraft_core.delivery.pieces.PIECE_ROWS", size),
        mock.patch("dataraft_core.adapters.delimited.blocks.BLOCK_BYTES", size * 9),
        mock.patch("dataraft_core.gate.hashes.BUCKET_ROWS", size * 2),
        mock.patch("pyarrow.cpu_count", return_value=threads),
    ):
        for form in ("arrow", "pandas", "polars", "parquet", "csv"):
            result = dr.check(product, in_form(data, form, size))
            assert failures(result) == {name: len(numbers) for name, numbers in expected.items()}, form
        assert {name: result.failing_rows(name)["_row"].to_pylist() for name in expected} == expected
