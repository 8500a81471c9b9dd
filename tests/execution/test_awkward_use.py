import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from support import Recorder, file, table

import dataraft_core as dr

ONE = table(kg=[1])


def test_a_chain_may_be_of_any_length():
    product = dr.Product("p0", ONE, rules={"sign": "kg > 0"})
    for number in range(1, 1100):
        product = dr.Product(f"p{number}", product)
    assert dr.run(product).collect() == ONE
    assert dr.check(product, table(kg=[-1])).upstream["p0"].status == "blocked"


def test_stacked_diamonds_are_walked_once():
    product = dr.Product("p", ONE)
    for number in range(40):
        sides = {side: dr.Product(f"{side}{number}", product) for side in "ab"}
        product = dr.Product(f"p{number}", sides, transform="FROM a")
    assert len(dr.run(product).upstream) == 120


def test_a_blocked_result_blocks_its_consumer():
    blocked = dr.check(dr.Product("up", ONE, rules={"heavy": "kg > 5"}))
    with pytest.raises(dr.QualityError) as caught:
        dr.run(dr.Product("down", blocked))
    assert (caught.value.result.status, caught.value.checks["heavy"].failed) == ("blocked", 1)


def test_a_retry_does_not_publish_to_a_port_that_the_run_bypassed(lake):
    product = dr.Product("p", ONE, outputs=lake)
    Path("trial").touch()
    failed = dr.run(product, lake="trial", stop_on_failure=False)
    Path("trial").unlink()
    with pytest.raises(dr.DefinitionError, match="instead of the ports"):
        dr.retry_ports(product, failed.run_id)
    assert dr.retry_ports(product, failed).release == dr.Lake("trial").release("p")
    assert lake.releases("p") == []


def test_a_cached_result_with_no_failures_has_no_failing_rows(lake):
    product = dr.Product("p", ONE, rules={"sign": "kg > 0"}, code_version="1", outputs=lake)
    dr.run(product)
    cached = dr.run(product, cache=True)
    assert (cached.status, len(cached.failing_rows("sign")), len(cached.quarantined())) == ("cached", 0, 0)


def test_what_an_adapter_says_of_itself_cannot_break_a_run_or_leak():
    class Chatty:
        def write(self, delivery, context):
            return {"committed_at": "today", "dsn": "host=db password=MARKER", "mean": float("nan"), "passed": 3}

        def describe(self):
            return "a feed"

    product = dr.Product("p", ONE, outputs=Chatty())
    record = dr.inspect(dr.run(product))
    assert json.loads(json.dumps(record, allow_nan=False))["ports"]["primary"]["details"] == {
        "committed_at": "today",
        "dsn": "host=db password=***",
        "mean": "nan",
        "passed": 3,
    }
    assert dr.inspect(product)["outputs"]["primary"]["target"]["description"] == "a feed"
    assert "MARKER" not in repr(dr.Lake("s3://user:MARKER@bucket/lake"))


def test_a_column_that_sounds_like_a_secret_keeps_its_lineage():
    result = dr.run(dr.Product("p", ONE, transform="SELECT kg AS tokens, kg AS net FROM input"))
    lineage = dr.inspect(result)["column_lineage"]
    assert lineage["tokens"] == lineage["net"]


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


def test_a_business_date_may_come_from_pandas():
    assert str(dr.run(dr.Product("p", ONE), business_date=pd.Timestamp("2026-05-04")).business_date) == "2026-05-04"


def failing_validation():
    port = Recorder()
    port.validate = lambda: 1 / 0
    return dr.run(dr.Product("p", ONE, outputs=port))


def roll_back(to=None, partitions=(1,), by="team:ops"):
    product = dr.Product("p", ONE, partition_by="kg", outputs="lake")
    return dr.rollback(product, to or dr.run(product).release, partitions=partitions, by=by, reason="why")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: dr.Rule("min(columns(*)) > 0"), "several verdicts"),
        (lambda: dr.Rule("unnest(sizes) > 0"), "several verdicts"),
        (lambda: dr.Rule("kg > 0", threshold=True), "share of rows"),
        (lambda: dr.Product("p", contract={"kg": "int64"}), "takes a Contract"),
        (lambda: dr.Product("p", rules=["kg > 0"]), "Give the rules names"),
        (lambda: dr.Product("p", {1: ONE}), "is text"),
        (lambda: dr.Product("p", transform=ONE.to_pandas()), "A step is"),
        (lambda: dr.Product("p", outputs=dr.Lake), "not a class"),
        (lambda: dr.run(dr.Product("p", {"a": ONE}, transform=lambda rows: rows)), r"\(rows\) do not fit.*\(a=\)"),
        (lambda: dr.run(dr.Product("p", ONE), sources=[ONE]), "takes a dict"),
        (lambda: dr.run(dr.Product("p", ONE), evidence=True), "path of a folder"),
        (lambda: dr.run(dr.Product("p", ONE), business_date=pd.Timestamp("2026-05-04 10:00")), "not a date"),
        (lambda: dr.check(dr.Product("p", ONE), write=True), "writes nothing"),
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


def test_a_trial_shows_its_consumer_the_other_partitions_unchanged(lake):
    weeks = dr.Product("weeks", table(week=[1], kg=[7]), partition_by="week", outputs=lake)
    dr.run(weeks)
    total = dr.Product("total", weeks)
    assert dr.check(total, table(week=[2], kg=[None])).collect()["kg"].to_pylist() == [7, None]
    assert isinstance(dr.check(total, table(week=[2], kg=[2.5])).error, dr.LakeError)


def test_a_stream_that_was_used_up_does_not_empty_the_table(lake):
    product = dr.Product("p", ONE.to_reader(), outputs=lake)
    dr.run(product)
    with pytest.raises(dr.SourceError, match="read before"):
        dr.run(product)
    assert lake.release("p").rows == 1


def test_a_path_that_a_transform_made_from_a_cell_is_not_repeated():
    result = dr.check(dr.Product("p", table(x=["MARKER"]), transform=lambda rows: Path(rows.x[0]).read_text()))
    assert (result.status, "MARKER" in json.dumps(dr.inspect(result))) == ("error", False)


def test_no_retry_is_advised_where_none_could_succeed(lake):
    dr.run(dr.Product("p", ONE, contract=dr.Contract({"kg": "int64"}), outputs=lake))
    with pytest.raises(dr.LakeError, match="cannot go on without one") as caught:
        dr.run(dr.Product("p", ONE, outputs=lake))
    assert "retry" not in str(caught.value)


def test_a_finished_run_stays_published_once_its_release_is_cleaned(lake):
    product = dr.Product("p", ONE, outputs=lake)
    first, _ = dr.run(product), dr.run(product)
    lake.clean(keep=1, apply=True)
    assert dr.retry_ports(product, first.run_id).status == "published"


def test_storage_options_are_frozen():
    with pytest.raises(TypeError, match="frozen"):
        dr.Lake("lake", storage_options={"AWS_REGION": "us-east-1"}).storage_options.clear()
