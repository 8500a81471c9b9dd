import pytest
from support import Counted, files_here, table

import dataraft_core as dr


def test_validate_names_every_mistake_at_once():
    upstream = dr.Product("raw", "raw.xyz")
    product = dr.Product(
        "p",
        {"raw": upstream, "prices": "prices.csv"},
        transform="SELECT * FROM raw, prices",
        outputs={
            "over": "prices.csv",
            "merged": dr.Database("sqlite:///w.db", table="p", mode="upsert"),
            "odd": "out.abc",
        },
    )
    with pytest.raises(dr.DefinitionError) as caught:
        dr.validate(product)
    assert len(caught.value.problems) == 4
    for words in ("raw.xyz", "out.abc", "overwrite an input", "needs a contract with a key"):
        assert words in str(caught.value)


def test_validate_reads_nothing_writes_nothing_and_needs_neither_data_nor_date():
    source = Counted(table(day=["2026-05-04"]))
    product = dr.Product("p", source, partition_by=dr.Daily("day", start="2026-05-01"), outputs="lake")
    dr.validate(product)
    dr.validate(product.replace(source=None))
    assert source.reads == 0
    assert files_here() == []
    with pytest.raises(dr.DefinitionError, match="outside the dates"):
        dr.validate(product, business_date="2026-04-30")


def test_inspect_shows_what_an_adapter_can_do():
    port = dr.Database("sqlite:///w.db", table="p", mode="append")
    assert dr.inspect(port)["capabilities"]["appends"] is True
    assert dr.inspect(dr.Lake("lake"))["capabilities"]["immutable"] is True
    assert dr.inspect(dr.Product("p", outputs=port))["outputs"]["primary"]["target"] == dr.inspect(port)


def test_an_option_changes_no_product():
    product = dr.Product("p", dr.Product("raw"), outputs="own.csv")
    result = dr.run(product, table(kg=[1]), lake="other")
    assert result.definition is product
    assert result.upstream["raw"].definition is product.source


@pytest.mark.parametrize(
    "call",
    [
        lambda product, **more: dr.run(product, lake="x", **more),
        lambda product, **more: dr.publish(product, "x", **more),
    ],
)
def test_a_lake_that_is_named_by_its_path_gets_the_layer(call):
    call(dr.Product("p", table(kg=[1])), execution=dr.ExecutionConfig(layer="raw"))
    assert dr.Lake("x", "raw").products() == ["p"]
    assert dr.Lake("x").products() == []
