"""An undeclared column follows the types of the partitions that are published."""

import pytest
from support import file

import dataraft_core as dr


def two_days(first, second):
    product = dr.Product("p", partition_by=dr.Daily("day"), outputs="lake")
    for day, cell in (("2026-05-04", first), ("2026-05-05", second)):
        result = dr.run(product, file("day.csv", "day,x", f"{day},{cell}"), business_date=day)
    return result.release.collect()["x"].to_pylist()


@pytest.mark.parametrize(
    ("first", "second", "held"),
    [("1.5", "2", [1.5, 2.0]), ("1", "", [1, None]), ("1", "2.0", [1, 2]), ("a", "1.50", ["a", "1.50"])],
)
def test_an_undeclared_column_takes_the_type_of_the_other_partitions(first, second, held):
    assert two_days(first, second) == held


@pytest.mark.parametrize(("first", "second"), [("1", "2.5"), ("1", "00420"), ("1.5", "9007199254740993")])
def test_it_does_not_if_a_value_would_change(first, second):
    with pytest.raises(dr.LakeError, match="does not fit"):
        two_days(first, second)
