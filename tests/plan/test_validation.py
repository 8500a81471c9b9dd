import pandas as pd
import pytest
from support import Counted, Recorder, files_here, table

import dataraft_core as dr


def roll_back(to=None, partitions=(1,), by="team:ops"):
    product = dr.Product("p", table(kg=[1]), partition_by="kg", outputs="lake")
    return dr.rollback(product, to or dr.run(product).release, partitions=partitions, by=by, reason="why")


def failing_validation():
    port = Recorder()
    port.validate = lambda: 1 / 0
    return dr.run(dr.Product("p", table(kg=[1]), outputs=port))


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


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: dr.Rule("min(columns(*)) > 0"), "several verdicts"),
        (lambda: dr.Rule("unnest(sizes) > 0"), "several verdicts"),
        (lambda: dr.Rule("kg > 0", threshold=True), "share of rows"),
        (lambda: dr.Product("p", contract={"kg": "int64"}), "takes a Contract"),
        (lambda: dr.Product("p", rules=["kg > 0"]), "Give the rules names"),
        (lambda: dr.Product("p", {1: table(kg=[1])}), "is text"),
        (lambda: dr.Product("p", transform=table(kg=[1]).to_pandas()), "A step is"),
        (lambda: dr.Product("p", outputs=dr.Lake), "not a class"),
        (
            lambda: dr.run(dr.Product("p", {"a": table(kg=[1])}, transform=lambda rows: rows)),
            r"\(rows\) do not fit.*\(a=\)",
        ),
        (lambda: dr.run(dr.Product("p", table(kg=[1])), sources=[table(kg=[1])]), "takes a dict"),
        (lambda: dr.run(dr.Product("p", table(kg=[1])), evidence=True), "path of a folder"),
        (lambda: dr.run(dr.Product("p", table(kg=[1])), business_date=pd.Timestamp("2026-05-04 10:00")), "not a date"),
        (lambda: dr.check(dr.Product("p", table(kg=[1])), write=True), "writes nothing"),
        (lambda: dr.check_sla("08:00", "2026-05-04"), "takes an SLA"),
        (lambda: dr.Lake("lake").clean(older_than=30), "timedelta"),
        (lambda: roll_back(to=5), "takes a release"),
        (lambda: roll_back(by=None), "needs by="),
        (lambda: roll_back(partitions=["x"]), "int64 values"),
        (failing_validation, "Recorder is not valid"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises(dr.DefinitionError, match=message):
        mistake()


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
