"""What `cache=True` reuses."""

import pytest
from support import Breakable, table

import dataraft_core as dr

KG = dr.Contract({"kg": "int64"})


def test_a_cached_result_with_no_failures_has_no_failing_rows(lake):
    product = dr.Product("p", table(kg=[1]), rules={"sign": "kg > 0"}, code_version="1", outputs=lake)
    dr.run(product)
    cached = dr.run(product, cache=True)
    assert (cached.status, len(cached.failing_rows("sign")), len(cached.quarantined())) == ("cached", 0, 0)


def test_the_cache_reuses_only_the_current_release(lake):
    product = dr.Product("p", contract=KG, outputs=lake, code_version="1")
    found = [dr.run(product, table(kg=[kg]), cache=True) for kg in (1, 1, 2, 1, 1)]
    assert [result.status for result in found] == ["published", "cached", "published", "published", "cached"]
    assert (found[-1].release, found[-1].collect(), found[-1].validation) == (
        found[-2].release,
        table(kg=[1]),
        "passed",
    )
    assert dr.run(product.replace(code_version="2"), table(kg=[1]), cache=True).status == "published"


@pytest.mark.parametrize(
    "change",
    [
        {"outputs": {"a": "lake", "b": "out.csv"}},
        {"rules": {"r": "now() > DATE '2000-01-01'"}},
        {"rules": {"r": dr.Reference("kg", to=table(kg=[1]))}},
    ],
)
def test_nothing_is_reused_when_the_outcome_could_differ(change):
    product = dr.Product("p", table(kg=[1]), outputs="lake", code_version="1").replace(**change)
    assert [dr.run(product, cache=True).status for _ in range(2)] == ["published", "published"]


def test_nothing_is_reused_while_an_older_delivery_could_still_be_retried(lake):
    port = Breakable(lake, broken=False)
    product = dr.Product("p", outputs=port, code_version="1")
    dr.run(product, table(kg=[1]), cache=True)
    port.broken = True
    older, port.broken = dr.run(product, table(kg=[2]), stop_on_failure=False), False
    dr.run(product, table(kg=[1]), cache=True)
    dr.retry_ports(product, older)
    assert lake.release("p").collect() == table(kg=[1])
