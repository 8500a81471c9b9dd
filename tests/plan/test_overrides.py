"""The options that change one run."""

import pandas as pd
import pytest
from support import Recorder, file, files_here, table

import dataraft_core as dr

KG = dr.Contract({"kg": "int64"})


def chain():
    intake = dr.Product("intake", table(kg=[3]), rules={"sign": "kg > 0"})
    return dr.Product("summary", dr.Product("tidy", intake, transform="SELECT abs(kg) AS kg FROM input"))


def test_a_business_date_may_come_from_pandas():
    assert (
        str(dr.run(dr.Product("p", table(kg=[1])), business_date=pd.Timestamp("2026-05-04")).business_date)
        == "2026-05-04"
    )


def test_data_replaces_the_leaf_and_keeps_each_gate():
    summary = chain()
    with pytest.raises(dr.QualityError) as caught:
        dr.run(summary, data=table(kg=[-9]))
    assert (caught.value.result.status, caught.value.result.upstream["intake"].status) == ("blocked", "blocked")
    assert caught.value.checks["sign"].failed == 1
    assert dr.run(summary).collect().to_pydict() == {"kg": [3]}


def test_sources_replace_by_input_name_or_nested_id():
    both = dr.Product("both", {"a": table(kg=[1]), "b": chain()}, transform="SELECT a.kg + b.kg AS kg FROM a, b")
    assert dr.run(both, sources={"a": table(kg=[10]), "intake": table(kg=[20])}).collect()["kg"].to_pylist() == [30]
    assert dr.check(both, sources={"b": table(kg=[-1])}).status == "blocked"
    with pytest.raises(dr.DefinitionError, match="ambiguous"):
        dr.run(both, data=table(kg=[1]))
    with pytest.raises(dr.DefinitionError, match="not both"):
        dr.run(both, data=table(kg=[1]), sources={"a": table(kg=[1])})


def test_a_path_keeps_the_options_of_the_source_that_it_replaces():
    product = dr.Product("p", dr.Csv("usual.csv", null=["NA"]))
    assert dr.run(product, file("other.csv", "a,b", "1,NA")).collect().to_pylist() == [{"a": 1, "b": None}]


def test_where_a_product_goes(lake):
    port = Recorder()
    nested = dr.Product("nested", table(kg=[1]), execution=dr.ExecutionConfig(lake="never"))
    bare = dr.Product("p", nested, execution=dr.ExecutionConfig(lake="stored", layer="raw"))
    assert dr.run(bare).release.uri.endswith("stored/raw/p")
    assert dr.run(bare, execution=dr.ExecutionConfig()).status == "completed"
    assert dr.run(bare.replace(outputs=port), lake=lake).release == lake.release("p")
    assert dr.publish(bare.replace(execution=None)).release == lake.release("p")
    assert dr.publish(bare, to="out.parquet").release is None
    assert (port.written, [name for name in files_here() if name.startswith("never")]) == ([], [])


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
