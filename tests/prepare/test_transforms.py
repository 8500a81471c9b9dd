"""Inputs on their way to the gate."""

import pandas as pd
import pyarrow as pa
import pytest
from support import file, table

import dataraft_core as dr


@pytest.mark.parametrize(
    "query",
    [
        "WITH a AS (FROM a WHERE kg > 1) FROM a",
        "WITH first AS (FROM a), a AS (FROM first WHERE kg > 1) FROM a",
        "WITH RECURSIVE n(kg) AS (SELECT 0 UNION ALL SELECT kg + 2 FROM n WHERE kg < 2) FROM n SEMI JOIN a USING (kg)",
    ],
)
def test_a_cte_may_take_the_name_of_the_input_that_it_reads(query):
    assert dr.run(dr.Product("p", {"a": table(kg=[1, 2])}, transform=query)).collect()["kg"].to_pylist() == [2]


def test_a_stream_that_was_used_up_does_not_empty_the_table(lake):
    product = dr.Product("p", table(kg=[1]).to_reader(), outputs=lake)
    dr.run(product)
    with pytest.raises(dr.SourceError, match="read before"):
        dr.run(product)
    assert lake.release("p").rows == 1


def test_transform_steps_of_every_kind():
    class Tenfold:
        def apply(self, inputs, context):
            return (
                pa.table({"kg": [kg * 10 for kg in batch["kg"].to_pylist()]}) for batch in inputs["input"].batches()
            )

    def join(left: pa.Table, right):
        assert (type(left), type(right)) == (pa.Table, pd.DataFrame)
        return pd.concat([left.to_pandas(), right])

    steps = [join, Tenfold(), 'FROM input UNION ALL FROM "left"', lambda rows: rows.groupby("kg").size().to_frame("n")]
    result = dr.run(dr.Product("p", {"left": table(kg=[1]), "right": lambda: table(kg=[2])}, transform=steps))
    assert result.collect().to_pydict() == {"kg": [1, 10, 20], "n": [1, 1, 1]}


def test_large_ids_survive_pandas(lake):
    ids = [9007199254740993, None]
    product = dr.Product(
        "p", table(id=ids, n=[1, 2]), transform=lambda rows: rows.copy(), outputs={"l": lake, "c": "o.csv"}
    )
    assert dr.run(product).release.collect()["id"].to_pylist() == ids
    assert dr.run(dr.Product("back", "o.csv")).to_pandas()["id"][0] == ids[0]


def test_a_file_that_feeds_a_transform_is_typed_and_must_be_whole():
    product = dr.Product("p", dr.Csv("in.csv", types={"zip": "string", "kg": "int8"}), transform="FROM input")
    assert dr.run(product, file("a.csv", "zip,kg,n", "12,3,4")).collect().to_pylist() == [
        {"zip": "12", "kg": 3, "n": 4}
    ]
    assert dr.check(product, file("b.csv", "zip,kg", "12,x")).checks["type:kg"].failed == 1
    assert dr.check(product, file("c.csv", "zip,kg", "12,3,4")).checks["schema"].status == "failed"
