"""A retried or cached result answers for its failing rows as the first result did."""

from pathlib import Path

import pytest
from support import Recorder, file

import dataraft_core as dr

RULES = {
    "sign": dr.Rule("kg > 0", action="quarantine", threshold=0.9),
    "named": dr.Rule("_row <> 'x'", action="quarantine", threshold=0.9),
    "light": dr.Rule("kg < 9", action="warn"),
    "sane": "kg < 1000",
}
CONTRACT = dr.Contract({"kg": "decimal(5,1)", "_row": "string", "day": "date"})


def cached(product):
    first, again = (dr.run(product, cache=True) for _ in range(2))
    assert again.status == "cached"
    return first, again


def retried(product):
    port = Recorder(broken=True)
    product = product.replace(outputs={**product.outputs, "copy": port})
    first = dr.run(product, stop_on_failure=False)
    port.broken = False
    return first, dr.retry_ports(product, first.run_id)


pytestmark = pytest.mark.parametrize("recall", [cached, retried])


def delivered(lake, *rows):
    source = file("in.csv", "kg,_row,day", *(f"{row},2026-05-04" for row in rows))
    return dr.Product("p", source, contract=CONTRACT, rules=RULES, code_version="1", outputs=lake)


def test_quarantined_rows_come_from_the_reject_file(recall, lake):
    first, again = recall(delivered(lake, "1,a", "-1,x", "2,x", "-3,a", "10,a"))
    assert again.reject_file == first.reject_file
    assert again.quarantined() == first.quarantined() and len(again.quarantined()) == 3
    for name in (None, "sign", "named", "sane"):
        assert again.failing_rows(name).to_pylist() == first.failing_rows(name).to_pylist()
    with pytest.raises(dr.DefinitionError, match="no check 'sing'"):
        again.failing_rows("sing")


def test_tolerated_rows_are_not_kept_and_it_says_so(recall, lake):
    _, again = recall(delivered(lake, "1,a", "10,a"))
    assert (len(again.failing_rows()), len(again.quarantined())) == (0, 0)
    assert again.quarantined().column_names == ["kg", "_row", "day"]
    with pytest.raises(dr.DataRaftError, match="light tolerated"):
        again.failing_rows("light")


def test_a_deleted_reject_file_is_not_taken_for_no_rows(recall, lake):
    _, again = recall(delivered(lake, "1,a", "-1,a"))
    Path(again.reject_file).unlink()
    with pytest.raises(dr.DataRaftError, match="not in the workdir"):
        again.quarantined()
