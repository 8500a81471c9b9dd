"""`Each`: every value of a column is delivered by itself."""

import threading
from datetime import UTC, datetime
from pathlib import Path

import polars
import pytest
from sender_support import CONTRACT, drop, in_lake, in_port, may, send, triples, tx
from support import Breakable, Recorder, failures, file, table

import dataraft_core as dr

ODD = ["O'Brien & Co", 'say "hi"', "a b", "x'; DROP TABLE t; --", "Müller", "100%", "=1+1", "007"]


def test_a_sender_replaces_only_its_own_rows_in_every_port(db):
    product = tx(
        outputs={"lake": "lake", "db": db(), "copy": dr.Lake("copy"), "file": "out/{shop}_{business_date}.csv"}
    )
    for shop, day, ids in (("a", 4, (1, 2)), ("b", 4, (3,)), ("a", 5, (4,)), ("a", 4, (5,))):
        result = send(product, shop, day, *ids)
    expected = [("a", 4, 5), ("a", 5, 4), ("b", 4, 3)]
    assert in_lake() == in_port(db()) == in_lake(lake="copy") == in_port("out/*.csv") == expected
    assert triples(polars.read_delta("lake/products/tx").to_arrow()) == expected
    assert (result.partition, result.rows_replaced, result.title) == ("a", 2, "tx for a on 2026-05-04")
    assert result.release.partitions() == [(may(4), "a"), (may(4), "b"), (may(5), "a")]
    assert triples(result.release.delivery(["2026-05-04"]).collect()) == [("a", 4, 5), ("b", 4, 3)]
    assert triples(result.release.only([(None, "b")]).collect()) == [("b", 4, 3)]


def test_and_through_dlt(dlt_port):
    product = tx(outputs={"lake": "lake", "db": dlt_port()})
    for shop, id in (("a", 1), ("b", 2), ("a", 3)):
        assert send(product, shop, 4, id).ok
    assert in_port(dlt_port()) == [("a", 4, 3), ("b", 4, 2)]


def test_beside_periods_that_delta_cannot_partition_by(sqlite):
    product = tx(period=dr.Monthly("day"), outputs={"lake": "lake", "db": sqlite()})
    for shop, day, id in (("a", 1, 1), ("b", 31, 2), ("a", 9, 3)):
        dr.run(product, table(id=[id], day=[may(day)], kg=[1]), business_date="2026-05", partition=shop)
    assert in_lake() == in_port(sqlite()) == [("a", 9, 3), ("b", 31, 2)]


def test_alone_each_value_has_one_table(sqlite):
    ports = {"lake": "lake", "db": sqlite(), "file": "out/{shop}.parquet"}
    product = dr.Product("tx", "in/{shop}.csv", contract=CONTRACT, partition_by=dr.Each("shop"), outputs=ports)
    for shop, id in (("a", 1), ("b", 2), ("a", 3)):
        file(f"in/{shop}.csv", "id,day,kg", f"{id},2026-05-0{id},1")
        release = dr.run(product, partition=shop).release
    assert in_lake() == in_port(sqlite()) == in_port("out") == [("a", 3, 3), ("b", 2, 2)]
    assert release.partitions() == ["a", "b"]

    Path("out/b.parquet").unlink()
    dr.sync(product, port="file", reset=True)
    assert in_port("out") == in_lake()
    dr.rollback(product, dr.Lake("lake").releases("tx")[0], partitions=["a"], by="team:ops", reason="A test")
    assert in_lake() == in_port(sqlite()) == in_port("out") == [("a", 1, 1), ("b", 2, 2)]


@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet", "xlsx"])
@pytest.mark.parametrize("transform", [None, "SELECT * FROM input WHERE shop = $partition"])
def test_a_file_of_any_format_gets_its_column_from_the_path(kind, transform):
    if kind == "json":
        file("in/007/a.json", '[{"id": 1, "day": "2026-05-04", "kg": 1}]')
    else:
        dr.publish(dr.Product("made", table(id=[1], day=[may(4)], kg=[1])), to=f"in/007/a.{kind}")
    product = tx(None, transform=transform).replace(source=f"in/{{shop}}/a.{kind}")
    result = dr.run(product, business_date=may(4), partition="007")
    assert (result.validation, in_lake()) == ("passed", [("007", 4, 1)])


def test_a_row_of_another_sender_blocks():
    file("in/a/tx_2026-05-04.csv", "id,day,Shop,kg", "1,2026-05-04,a,1", "2,2026-05-04,b,1", "3,2026-05-04,A,1")
    result = dr.run(tx(), business_date=may(4), partition="a", stop_on_failure=False)
    assert failures(result) == {"partition": 2}
    assert "Shop is not a" in Path(result.report_file).read_text()


def test_a_source_that_is_not_one_senders_is_not_given_the_column():
    product = tx().replace(source=lambda: table(id=[1], day=[may(4)], kg=[1]))
    assert "schema" in failures(dr.check(product, business_date=may(4), partition="a"))


def test_a_query_and_a_function_get_the_value_as_text(db):
    name = ODD[3]
    dr.run(dr.Product("all", table(id=[1, 2], day=[may(4)] * 2, shop=[name, "b"], kg=[1, 1]), outputs=db("source")))
    for source in (
        db(query="SELECT * FROM source WHERE shop = $partition"),
        lambda partition: table(id=[1], day=[may(4)], shop=[partition], kg=[1]),
    ):
        result = dr.check(tx(None).replace(source=source), business_date=may(4), partition=name)
        assert triples(result.collect()) == [(name, 4, 1)]


def test_names_stay_text(db):
    product = tx(ODD, outputs={"lake": "lake", "db": db(), "file": "out/{shop}/{business_date}.parquet"})
    for id, name in [*enumerate(ODD), *enumerate(ODD)]:
        assert send(product, name, 4, id).ok
    assert in_lake() == in_port(db()) == in_port("out") == sorted((name, 4, id) for id, name in enumerate(ODD))
    assert dr.Lake("lake").verify().ok


@pytest.mark.parametrize("name", ["a/b", "..", "a\\b", "*", "a|b", "[a]", "{business_date}", " a", "", "~", "a\n", 7])
def test_a_name_that_cannot_be_text_is_refused_by_name(name):
    for attempt in (lambda: tx([name]), lambda: dr.run(tx(None), business_date=may(4), partition=name)):
        with pytest.raises(dr.DefinitionError) as refused:
            attempt()
        assert repr(name) in str(refused.value)


def test_names_that_differ_only_by_letter_case_are_refused():
    with pytest.raises(dr.DefinitionError, match="'acme' and 'ACME'"):
        tx(["acme", "ACME"])
    send(tx(None), "acme", 4, 1)
    result = send(tx(None), "ACME", 5, 2)
    assert ("'acme' already" in str(result.failure), dr.unfinished_runs(tx(None))) == (True, [])
    assert in_lake() == [("acme", 4, 1)]


def test_a_key_stays_unique_across_senders_and_the_report_shows_no_row_of_the_other():
    send(tx(), "a", 4, 1, 2, kg=987654)
    result = send(tx(), "b", 4, 2, 3)
    assert (failures(result), in_lake()) == ({"unique_key": 1}, [("a", 4, 1), ("a", 4, 2)])
    assert triples(result.failing_rows()) == [("b", 4, 2)]
    assert "987654" not in Path(result.report_file).read_text()


def test_a_report_tells_only_of_its_own_senders_earlier_problems():
    send(tx(), "a", 4, 1, kg=-1)
    other, fixed = send(tx(), "b", 4, 2), send(tx(), "a", 4, 1)
    assert ["at least 0" in Path(each.write_report("r.html")).read_text() for each in (other, fixed)] == [False, True]


def test_a_waiver_is_for_one_sender_even_if_another_sends_the_same_bytes():
    product = tx(contract=CONTRACT.replace(key=()))
    waiver = dr.Waiver("min:kg", send(product, "a", 4, 1, kg=-1).digest, "team:ops", "A refund")
    assert [send(product, shop, 4, 1, kg=-1, waiver=waiver).status for shop in "ab"] == ["published", "blocked"]


def test_a_rollback_names_a_sender_or_a_whole_date(duck):
    product, why = tx(outputs={"lake": "lake", "db": duck()}), {"by": "team:ops", "reason": "A test"}
    first, good = send(product, "a", 4, 1).release, send(product, "b", 4, 2).release
    send(product, "a", 4, 3), send(product, "b", 4, 4)
    dr.rollback(product, good, partitions=[("2026-05-04", "b")], **why)
    assert in_lake() == in_port(duck()) == [("a", 4, 3), ("b", 4, 2)]
    assert [send(product, "b", 4, 4).status, send(product, "a", 4, 3).status] == ["blocked", "published"]
    with pytest.raises(dr.NoReleaseError, match="does not hold b on 2026-05-04. Name each shop"):
        dr.rollback(product, first, partitions=["2026-05-04"], **why)
    dr.rollback(product, good, partitions=["2026-05-04"], **why)
    assert in_lake() == in_port(duck()) == [("a", 4, 1), ("b", 4, 2)]


def test_each_sender_has_its_own_deadline_and_an_absent_one_is_noticed(monkeypatch):
    product = tx(["a", "b", "c"], each={"sla": {"b": dr.SLA("12:00")}}, outputs=dr.Output("lake", dr.SLA("08:00")))
    monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: datetime(2026, 5, 4, 9, tzinfo=UTC))
    assert [send(product, shop, 4, id).ports["primary"].sla.status for id, shop in enumerate("ab")] == ["late", "met"]
    worst = dr.sla_status(product, may(4))["primary"]
    assert (worst.status, worst.partition) == ("missing", "c")
    assert dr.sla_status(product, may(4), partition="b")["primary"].status == "met"


def test_an_open_value_is_expected_from_its_first_delivery_until_it_is_ended():
    product = tx(None, each={"until": {"a": "2026-05-05"}}, outputs=dr.Output("lake", dr.SLA("08:00")))
    send(product, "a", 4, 1), send(product, "b", 6, 2)
    worst = [dr.sla_status(product, may(day))["primary"] for day in (4, 5, 6, 7)]
    assert [(each.partition, each.status) for each in worst] == [
        ("a", "late"),
        ("a", "missing"),
        ("b", "late"),
        ("b", "missing"),
    ]


def test_each_sender_has_its_own_history():
    product = tx(contract=CONTRACT.replace(key=()), rules={"usual": dr.History("block")})
    for day in range(1, 11):
        assert send(product, "a", day, *range(1000 + day)).ok and send(product, "b", day, *range(50 + day)).ok
    assert [send(product, shop, 11, *range(60)).status for shop in "ab"] == ["blocked", "published"]
    assert dr.backtest(product, partition="b", planted=0).blocked == []


def test_a_view_gives_a_lake_nothing_of_the_senders_that_it_leaves_out():
    view = dr.Output(dr.Lake("theirs"), view="SELECT * FROM input WHERE shop = 'a'")
    product = tx(["a", "secret"], outputs={"lake": "lake", "theirs": view})
    assert send(product, "secret", 4, 2).ok and send(product, "a", 4, 1).ok and send(product, "secret", 5, 3).ok
    assert in_lake(lake="theirs") == [("a", 4, 1)]
    assert not any(b"secret" in path.read_bytes() for path in Path("theirs").rglob("*") if path.is_file())


def test_a_port_that_was_down_or_added_later_gets_each_sender(duck, sqlite):
    port = Breakable(duck())
    product = tx(outputs={"lake": "lake", "db": port})
    send(product, "a", 4, 1), send(product, "b", 4, 2), send(product, "b", 5, 3)
    assert [run["partition"] for run in dr.unfinished_runs(product)] == ["a", "b", "b"]
    port.broken = False
    dr.sync(product)
    assert in_port(duck()) == in_lake()

    later = product.replace(outputs={**product.outputs, "new": sqlite()})
    dr.sync(later, port="new", business_date=may(4), partition="b")
    assert in_port(sqlite()) == [("b", 4, 2)]
    dr.sync(later, port="new", business_date=may(4))
    assert in_port(sqlite()) == [("a", 4, 1), ("b", 4, 2)]


def test_a_sender_that_the_lake_refused_is_retried_though_another_has_come_since():
    lake = Breakable(dr.Lake("lake"), broken=False)
    product = tx(outputs=lake)
    send(product, "a", 3, 9)
    lake.broken = True
    failed = send(product, "a", 4, 1)
    lake.broken = False
    send(product, "b", 4, 2)
    assert dr.retry_ports(product, failed).partition == "a"
    assert in_lake() == [("a", 3, 9), ("a", 4, 1), ("b", 4, 2)]


@pytest.mark.slow
def test_twenty_senders_of_one_date_run_at_once(sqlite):
    shops = [f"s{number}" for number in range(20)]
    product, results = tx(shops, outputs={"lake": "lake", "db": sqlite(), "log": sqlite("log", mode="append")}), []
    threads = [
        threading.Thread(target=lambda id=id, shop=shop: results.append(send(product, shop, 4, id)))
        for id, shop in enumerate(shops)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {result.status for result in results} == {"published"}
    assert (
        in_lake()
        == in_port(sqlite())
        == in_port(sqlite("log"))
        == sorted((shop, 4, id) for id, shop in enumerate(shops))
    )


def test_a_figure_that_lacks_a_sender_is_not_frozen():
    send(tx(), "a", 4, 1), send(tx(), "b", 4, 2)
    lake, metric = (
        dr.Lake("lake"),
        dr.Metric("kg", "sum(kg)", time="day", kind="flow", dimensions=["shop"], approved_by="team:ops"),
    )
    release = send(tx(), "a", 5, 3).release
    assert dr.measure(metric, release, at="2026-05-04").gaps is None
    assert dr.measure(metric, release, where={"shop": "a"}, between=(may(4), may(5))).gaps is None
    for options in ({"at": may(5)}, {"between": (may(4), may(5))}, {}):
        with pytest.raises(dr.MetricError, match="tx has no rows for b on 2026-05-05"):
            dr.freeze_report(lake, "may", dr.measure(metric, release, **options))
    figure = dr.measure(metric, release, between=(may(4), may(5)))
    assert (figure.value, figure.missing) == (3, ((may(5), may(5)),))
    dr.freeze_report(lake, "may", figure, allow_gaps=True)
    assert dr.verify_report(lake, "may").ok


def test_the_cache_and_a_wider_column_keep_senders_apart():
    product = tx(code_version="1", contract=CONTRACT.replace(columns={**CONTRACT.columns, "kg": "int32"}, version="0"))
    statuses = [send(product, shop, 4, id, cache=True).status for shop, id in (("a", 1), ("b", 2), ("a", 1))]
    assert statuses == ["published", "published", "cached"]
    release = dr.run(tx(), drop("a", 5, 3), business_date=may(5), partition="a").release
    assert in_lake() == [("a", 4, 1), ("a", 5, 3), ("b", 4, 2)]
    assert release.origin((may(4), "b")).record.partition == "b"


def test_a_table_cannot_gain_or_lose_its_second_dimension():
    send(tx(), "a", 4, 1)
    daily = tx().replace(partition_by=dr.Daily("day"), source=table(id=[2], day=[may(5)], shop=["a"], kg=[1]))
    with pytest.raises(dr.PublishError, match="each day of day and each shop in the lake"):
        dr.run(daily, business_date=may(5))


class Replacing(Recorder):
    capabilities = dr.Capabilities(write=True, idempotent=True, partitions=True, periods=True)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: tx(outputs={"lake": "lake", "f": "out/{business_date}.csv"}), "a file with {shop} in its path"),
        (lambda: tx(outputs={"lake": "lake", "f": "out/{shop}.csv"}), "{business_date} in its path"),
        (lambda: tx(outputs={"lake": "lake", "own": Replacing()}), "would erase the other partitions"),
        (lambda: tx(outputs={"lake": "lake", "r": dr.Rds("r")}), "would erase the other partitions"),
        (lambda: tx(outputs={"lake": "lake", "l": dr.Lake("l/{shop}")}), "would take {shop} as text"),
        (lambda: tx(outputs=dr.Database("sqlite:///a.db", table="t")), "its first port must be a Lake"),
        (
            lambda: tx(outputs={"lake": "lake", "v": dr.Output("v", view="SELECT id, day FROM input")}),
            "replaces rows by shop",
        ),
        (lambda: tx().replace(source="in/{shop}_*_{business_date}.csv"), "with a longer name"),
        (lambda: tx(changes=dr.Changes("kg")), "cannot have partition_by"),
        (lambda: tx(execution=dr.ExecutionConfig("spark")), "the partitions by shop"),
        (lambda: dr.Bundle("both", [tx()]), "tx cannot have Each"),
        (lambda: tx(partition_by=dr.Each("kg")), "Each needs a string column"),
        (lambda: tx(partition_by=["day", "shop"]), "A list has one period and one Each"),
        (lambda: tx(each={"sla": {"a": dr.SLA("08:00")}}), "give a port one"),
        (lambda: tx(each={"until": {"z": "2026-05-01"}}), "z, which is none of its values"),
        (lambda: dr.Product("p", "a.csv", rules={"own": "shop = $partition"}), "cannot use \\$partition"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_read(define, message):
    with pytest.raises(dr.DefinitionError, match=message):
        dr.validate(define())


def test_a_run_must_name_one_of_the_values():
    drop("a", 4, 1)
    for options, message in (({}, "tx needs a partition"), ({"partition": "z"}, "'z' is no shop. There are: a, b")):
        with pytest.raises(dr.DefinitionError, match=message):
            dr.run(tx(), business_date=may(4), **options)
    with pytest.raises(dr.DefinitionError, match="takes no partition"):
        dr.run(dr.Product("p", "a.csv"), partition="a")


def test_an_open_contract_keeps_both_dimensions():
    product = tx(each={"until": {"a": "2026-06-01"}}, period=dr.Weekly("day", starts_on="sunday"))
    Path("tx.yaml").write_text(dr.export_odcs_yaml(product))
    assert dr.import_odcs("tx.yaml").product.partition_by == product.partition_by
