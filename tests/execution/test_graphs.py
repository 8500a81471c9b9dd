import datetime

import pandas as pd
import pyarrow as pa
import pytest
from support import Counted, Recorder, file, files_here, table

import dataraft_core as dr

KG = dr.Contract({"kg": "int64"})


def test_a_shared_upstream_runs_once():
    source, port = Counted(table(kg=[1, 2])), Recorder()
    base = dr.Product("base", source, outputs=port)
    north, south = (
        dr.Product(name, base, transform=f"FROM input WHERE kg = {n}") for n, name in ((1, "north"), (2, "south"))
    )
    total = dr.Product("total", {"n": north, "s": south}, transform="SELECT n.kg + s.kg AS kg FROM n, s")
    result = dr.run(total)
    assert (result.collect().to_pydict(), source.reads, len(port.written)) == ({"kg": [3]}, 1, 1)
    assert list(result.upstream) == ["base", "north", "south"]


def chain():
    intake = dr.Product("intake", table(kg=[3]), rules={"sign": "kg > 0"})
    return dr.Product("summary", dr.Product("tidy", intake, transform="SELECT abs(kg) AS kg FROM input"))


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


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"sources": {"inptu": table(kg=[1])}}, "The names are: input"),
        ({"partition_by": dr.Daily("day")}, {}, "needs a business_date"),
        ({"partition_by": dr.Daily("day", start="2026-01-01")}, {"business_date": "2025-01-01"}, "outside"),
        ({"outputs": dr.Output("lake", sla=dr.SLA("08:00"))}, {}, "needs a business_date"),
        ({"outputs": "out.csv", "partition_by": dr.Daily("day")}, {"business_date": "2026-01-01"}, "erase"),
        ({"outputs": {"a": "out.csv", "b": "./out.csv"}}, {}, "Both the port a"),
        ({"source": "in.csv", "outputs": "in.csv"}, {}, "overwrite an input"),
        ({"source": "in/*.csv", "outputs": "in/all.csv"}, {}, "overwrite an input"),
        ({"source": dr.Product("p", table(kg=[1]))}, {}, "cycle"),
        ({"outputs": dr.Database("sqlite:///a.db", table="t", mode="upsert")}, {}, "needs a contract with a key"),
        ({"outputs": dr.Rds("versions", version=1)}, {}, "only be read"),
        ({"source": None}, {}, "no source"),
        ({}, {"cache": True}, "code_version"),
        (
            {"source": {"a": dr.Product("q", "a.csv"), "b": dr.Product("q", "b.csv")}, "transform": "FROM a"},
            {},
            "Two diff",
        ),
    ],
)
def test_the_graph_is_validated_before_anything_is_read(change, options, message):
    source = Counted(table(kg=[1]))
    with pytest.raises(dr.DefinitionError, match=message):
        dr.run(
            dr.Product("p", source, outputs="lake").replace(**change), stop_on_failure=False, evidence="runs", **options
        )
    assert (source.reads, files_here()) == (0, [])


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


def daily(name, source, **more):
    return dr.Product(name, source, partition_by=dr.Daily("day"), **more)


def day_of(business_date):
    return table(day=[business_date])


@pytest.mark.parametrize("write", [True, False])
def test_a_daily_consumer_gets_one_date_and_any_other_the_whole(lake, write):
    base = daily("base", day_of, outputs=lake)
    dr.run(base, business_date="2026-05-01")
    options = {"business_date": datetime.date(2026, 5, 2), "write": write}
    assert dr.run(daily("next", base), **options).rows == 1
    assert dr.run(dr.Product("all", base), **options).rows == 2
    assert dr.run(daily("next", lake.release("base")), business_date="2026-05-01").rows == 1
    assert dr.check(daily("next", lake.release("base")), business_date="2026-05-09").status == "missing"


def test_a_reference_reads_the_current_release_and_runs_its_product_only_if_there_is_none(lake):
    source = Counted(table(kg=[1]))
    known = dr.Product("known", source, outputs=lake)
    product = dr.Product("p", table(kg=[1]), rules={"r": dr.Reference("kg", to=known)})
    first, second = dr.run(product), dr.run(product)
    assert (source.reads, list(first.upstream), list(second.upstream)) == (1, ["known"], [])
    assert first.inputs["reference:r"]["release"] == second.inputs["reference:r"]["release"] == lake.release("known").id


def test_an_absent_source_is_missing_all_the_way_down():
    with pytest.raises(dr.SourceError, match="absent.csv") as caught:
        dr.run(dr.Product("next", dr.Product("p", "absent.csv")))
    assert caught.value.result.status == "missing"


def test_write_false_writes_nothing_anywhere():
    heard = []
    base = dr.Product("base", table(kg=[1, -1]), rules={"r": dr.Rule("kg > 0", "quarantine", 0.5)}, outputs="lake")
    result = dr.run(
        dr.Product("p", base, outputs="/proc/nowhere.csv"), write=False, evidence="runs", notify=heard.append
    )
    assert (result.status, result.rows, heard, files_here()) == ("completed", 1, [], [])


def test_a_run_without_ports_leaves_nothing_behind():
    assert (dr.run(chain()).status, files_here()) == ("completed", [])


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


def test_the_digest_does_not_depend_on_pieces():
    data = table(a=[1, None, 3], b=["x", "yz", None], c=[[1], None, []], d=[True, False, None])
    forms = [data, pa.concat_tables([data.slice(0, 1), data.slice(1)]), lambda: iter(data.to_batches(1))]
    digests = {dr.check(dr.Product("p", form)).digest for form in forms}
    assert len(digests) == 1
    assert dr.check(dr.Product("p", data.take([1, 0, 2]))).digest not in digests
