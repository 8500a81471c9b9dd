"""The transforms and rules in Python. A command that loads them imports no more than it must."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


def doubled_in_pandas(rows):
    return rows.assign(weight=rows["weight"] * 2)


def doubled_in_polars(rows: "pl.DataFrame"):
    return rows.with_columns(weight=rows["weight"] * 2)


def positive_in_pandas(rows):
    return rows["quantity"] > 0


def positive_in_polars(rows: "pl.LazyFrame"):
    import polars as pl

    return rows.select(pl.col("quantity") > 0)
