"""Comparing two releases."""

import pyarrow as pa
import pytest
from support import table

import dataraft_core as dr


@pytest.mark.parametrize("name", ["_change", "_before", "_here"])
@pytest.mark.parametrize("key", ["id", None])
def test_a_diff_copes_with_columns_named_like_its_own(lake, name, key):
    old, new = (
        dr.publish(dr.Product("p", pa.table({"id": [1, 2], name: values})), lake).release
        for values in ([None, 5], [None, 6])
    )
    diff = lake.diff(old, new, key)
    assert (diff.added, diff.changed, diff.unchanged, diff.columns) == ((0, 1, 1, {name: 1}) if key else (1, 0, 1, {}))


def test_a_diff_does_not_take_text_for_a_number(lake):
    old, new = (dr.publish(dr.Product("p", table(x=[value])), lake).release for value in ("01", 1))
    with pytest.raises(dr.LakeError, match="cannot be compared"):
        lake.diff(old, new)
