"""Which version of a row wins, and what the gate makes of changes."""

import itertools
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import deltalake
import pandas as pd
import pyarrow as pa
import pytest
from change_support import CHANGES, CONTRACT, counts, feed, held, orders, rows_of, send
from support import Recorder, failures, file, files_here, table

import dataraft_core as dr


def test_a_delivery_is_merged_and_a_release_is_the_whole_table():
    product = orders()
    first = send(product, (1, 1, 10), (2, 1, 20), (3, 1, 30))
    second = send(product, (4, 2, 40), (2, 2, 21), (3, 2), (1, 1, 10))

    assert counts(first) == (3, 0, 0, 0)
    assert counts(second) == (1, 1, 1, 1)
    assert rows_of(second.collect()) == [(4, 2, 40), (2, 2, 21)]
    assert rows_of(second.release.collect()) == [(1, 1, 10), (2, 2, 21), (4, 2, 40)]
    assert second.release.collect().column_names == ["id", "at", "kg"]
    assert sorted(rows_of(deltalake.DeltaTable(second.release.uri).to_pyarrow_dataset().to_table())) == held()
    assert rows_of(first.release.collect()) == [(1, 1, 10), (2, 1, 20), (3, 1, 30)]
    assert (first.release.cursor, second.release.cursor) == (1, 2)
    assert "1 inserted, 1 updated, 1 deleted, 1 unchanged" in repr(second)
    assert all(check.status == "passed" for check in second.checks.values())


@pytest.mark.parametrize("arrivals", list(itertools.permutations([(1, 1, 10), (1, 2, 11), (1, 3), (2, 1, 5)], 4))[::2])
def test_the_greatest_order_wins_in_any_order_of_arrival(arrivals):
    for change in arrivals:
        assert send(orders(), change).ok
    assert held() == [(2, 1, 5)]
    assert counts(send(orders(), (1, 4, 12))) == (1, 0, 0, 0)


def test_a_delivery_that_changes_nothing_is_cached(lake):
    first = send(orders(), (1, 2, 10), (2, 2))
    for again in ([(1, 2, 10), (1, 2, 10)], [(1, 1, 99)], [(2, 2)], [(2, 1, 7)], []):
        result = send(orders(), *again)
        assert result.status == "cached"
        assert result.release == first.release
    assert lake.releases("orders") == [first.release]
    assert dr.unfinished_runs(orders()) == []


@pytest.mark.parametrize(
    ("stored", "new", "rows"),
    [
        ([(9, 1, 1)], [(1, 2, 10), (1, 2, 11)], 2),
        ([(9, 1, 1)], [(1, 2, 10), (1, 2), (1, 3, 10)], 2),
        ([(1, 2, 10)], [(1, 2, 11)], 1),
        ([(9, 1, 1)], [(1, 2, 10), (1, 2)], 2),
        ([(1, 2)], [(1, 2, 10)], 1),
    ],
)
def test_two_different_rows_with_one_key_and_order_block(stored, new, rows):
    before = send(orders(), *stored).release
    result = send(orders(), *new)
    assert failures(result) == {"unique_key": rows}
    assert result.failing_rows().num_rows == rows
    assert dr.Lake("lake").release("orders") == before


def test_only_the_changed_rows_are_judged():
    product = orders(rules={"light": "kg < 100", "few": lambda rows: 0 < len(rows) < 3})
    blocked = send(product, (1, 1, 500))
    send(product, (1, 1, 500), waiver=dr.Waiver("light", blocked.digest, "team:ops", "A piano")).raise_for_status()

    result = send(product, (1, 1, 500), (2, 1, -1), (2, 2, 5), (3, 1))
    assert result.status == "published"
    assert result.checks["light"].total == 1
    assert send(product, (2, 3)).status == "published"
    result = send(product, (7, 1), (1, 1, 500), (8, 4, -5))
    assert result.failing_rows().select(["id", "_row"]).to_pylist() == [{"id": 8, "_row": 3}]
    assert [origin.provenance["waivers"] != [] for origin in dr.Lake("lake").release("orders").origins()] == [
        True,
        False,
    ]


def test_a_rule_that_aggregates_judges_the_table_afterwards():
    product = orders(rules={"stocked": "sum(kg) >= 30"})
    assert send(product, (1, 1, 20), (2, 1, 10)).ok
    assert send(product, (3, 2, 1)).ok
    assert failures(send(product, (1, 3))) == {"stocked": 1}


def test_unique_columns_are_judged_on_the_table_afterwards():
    product = orders(contract=CONTRACT.replace(columns={**CONTRACT.columns, "kg": dr.Column("int64", unique=True)}))
    send(product, (1, 1, 10), (2, 1, 20), (3, 1, 30))
    assert send(product, (1, 2, 20), (2, 2, 10)).ok
    assert send(product, (3, 2), (4, 2, 30)).ok
    result = send(product, (5, 3, 7), (6, 3, 10))
    assert failures(result) == {"unique:kg": 1}
    assert result.failing_rows()["id"].to_pylist() == [6]


def test_a_delete_needs_only_its_key_and_order():
    send(orders(), *((id, 1, id) for id in range(5)))
    assert counts(dr.run(orders(), table(id=[0], at=[2], op=["D"]))) == (0, 0, 1, 0)
    assert counts(dr.run(orders(), file("a.csv", "OP,id,at,kg", "D,1,2,gone", "D,2,2,", "U,3,2,9"))) == (0, 1, 2, 0)
    assert held() == [(3, 2, 9), (4, 1, 4)]
    assert "schema" in failures(dr.check(orders(), table(id=[4], at=[2], op=["U"])))
    assert failures(dr.check(orders(), file("b.csv", "op,id,at,kg", "U,4,1,four"))) == {"type:kg": 1}
    assert failures(dr.check(orders(), file("c.csv", "op,id,at,kg", "D,,3,", "D,x,3,", "D,4,,"))) == {
        "not_null:id": 1,
        "type:id": 1,
        "order:at": 1,
    }


def test_a_marker_that_the_delivery_lacks_blocks_unless_records_may_leave_it_out():
    result = dr.check(orders(), table(id=[1], at=[1], kg=[1]))
    assert result.checks["max_deleted"].message == 'deleted= could not be evaluated: there is no column "op".'
    assert result.status == "blocked"
    assert dr.check(orders(), file("a.jsonl", '{"id": 1, "at": 1, "kg": 1}')).ok


def test_too_many_deletes_block_and_can_be_waived():
    send(orders(), *((id, 1, 1) for id in range(100)))
    assert dr.check(orders(), feed(*((id, 2) for id in range(50)))).ok
    deletes = [(id, 2) for id in range(51)]
    blocked = send(orders(), *deletes)
    assert failures(blocked) == {"max_deleted": 51}
    waived = send(orders(), *deletes, waiver=dr.Waiver("max_deleted", blocked.digest, "team:ops", "A purge"))
    assert waived.release.rows == 49
    emptied = send(orders(), *((id, 2) for id in range(100)))
    assert emptied.release.collect().num_rows == 0
    assert counts(send(orders(), (1, 1, 1), (2, 3, 1))) == (1, 0, 0, 1)


@pytest.mark.parametrize("kind", ["timestamptz", "timestamp", "date"])
def test_an_order_in_the_far_future_blocks(kind):
    product = orders(contract=dr.Contract({"id": "int64", "at": kind}, key="id"), changes=dr.Changes("at"))
    now = pa.array([datetime.now(UTC), datetime.now(UTC) + timedelta(days=3)])
    rows = table(id=[1, 2], at=now.cast(product.contract.schema.field("at").type, safe=False))
    assert failures(dr.check(product, rows)) == {"order:at": 1}


def test_an_empty_first_read_blocks_unless_the_contract_allows_it():
    assert failures(send(orders())) == {"nonempty": 1}
    assert send(orders(contract=CONTRACT.replace(allow_empty=True))).release.rows == 0


def test_a_delete_wins_a_tie_with_a_stored_row_or_with_one_that_it_repeats():
    send(orders(), (1, 2, 10), (2, 2, 20), (3, 2, 30))
    assert counts(send(orders(), (1, 2))) == (0, 0, 1, 0)
    carried = file("a.csv", "id,at,kg,op", "2,2,20,D", "4,3,40,D", "4,3,40,U")
    assert counts(dr.run(orders(), carried)) == (0, 0, 1, 1)
    assert (dr.run(orders(), carried).status, held()) == ("cached", [(3, 2, 30)])


def test_further_columns_of_the_order_settle_ties():
    contract = CONTRACT.replace(columns={**CONTRACT.columns, "step": "int32"})
    product = orders(contract=contract, changes=CHANGES.replace(order_by=["at", "step"]))

    def sent(*lines):
        return dr.run(product, file("a.csv", "id,at,step,kg,op", *lines), stop_on_failure=False)

    assert counts(sent("1,7,2,12,U", "1,7,1,11,U", "2,7,1,20,U", "2,6,9,19,U")) == (2, 0, 0, 0)
    result = sent("1,7,1,11,U", "2,7,2,,D")
    assert (counts(result), result.release.cursor, held()) == ((0, 0, 1, 1), 7, [(1, 7, 12)])
    assert sent("2,7,1,20,U").status == "cached"
    assert failures(sent("1,7,2,13,U")) == {"unique_key": 1}
    assert failures(sent("1,8,,13,U")) == {"order:at": 1}


def test_a_full_read_leaves_exactly_its_rows_and_what_it_removed_can_come_back():
    send(orders(), (1, 1, 10), (2, 5, 20), (3, 1, 30), (4, 9, 40))
    result = send(orders(), (1, 1, 11), (3, 1, 30), (5, 2, 50), full=True)
    assert (counts(result), result.release.cursor) == ((1, 1, 2, 1), 2)
    assert held() == [(1, 1, 11), (3, 1, 30), (5, 2, 50)]
    assert counts(send(orders(), (2, 5, 20), (4, 1, 41))) == (2, 0, 0, 0)
    assert failures(send(orders(), full=True)) == {"nonempty": 1}
    assert dr.check(orders(), feed((1, 1, 1))).digest != dr.check(orders(), feed((1, 1, 1)), full=True).digest


def test_an_export_that_takes_rows_back_is_blocked_and_can_be_waived():
    send(orders(), (1, 9, 1), (2, 9), (3, 1, 3))
    export = [(1, 2, 2), (2, 2, 2), (3, 1, 3)]
    blocked = send(orders(), *export, full=True)
    assert failures(blocked) == {"order:at": 2}
    assert send(orders(), *export, full=True, waiver=dr.Waiver("order:at", blocked.digest, "team:ops", "Restored")).ok
    assert held() == export


def test_a_row_with_no_order_cannot_be_waived():
    blocked = send(orders(), (1, None, 1))
    assert not send(orders(), (1, None, 1), waiver=dr.Waiver("order:at", blocked.digest, "team:ops", "Why not")).ok


ONE_EACH = "count(*) OVER (PARTITION BY kg) = 1"
HAS_PARENT = "kg = 0 OR kg IN (SELECT id FROM input)"


def test_a_window_sees_the_table_afterwards():
    product = orders(rules={"one_each": ONE_EACH})
    send(product, (1, 1, 10), (2, 1, 20))
    blocked = send(product, (3, 2, 30), (4, 2, 10))
    assert (failures(blocked), blocked.failing_rows()["id"].to_pylist()) == ({"one_each": 2}, [4])
    assert send(product, (1, 2), (4, 2, 10)).ok

    twin = [(5, 3, 20)]
    assert send(product, *twin, waiver=dr.Waiver("one_each", send(product, *twin).digest, "team:ops", "Twins")).ok
    assert send(product, (6, 4, 60)).validation == "passed"


def test_a_subquery_sees_the_table_afterwards():
    product = orders(rules={"has_parent": HAS_PARENT})
    send(product, (1, 1, 0), (2, 1, 0))
    assert send(product, (3, 2, 1)).ok
    assert failures(send(product, (1, 3))) == {"has_parent": 1}
    assert send(product, (2, 3)).ok
    assert send(product, (1, 3), (3, 3)).ok


def test_a_subquery_that_quarantines_sets_aside_all_that_hangs_on_a_row_until_it_comes():
    product = orders(rules={"has_parent": dr.Rule(HAS_PARENT, "quarantine", 1)})
    result = send(product, (1, 1, 0), (3, 1, 2), (4, 1, 3))
    assert (held(), result.quarantined()["id"].to_pylist()) == ([(1, 1, 0)], [3, 4])
    assert send(product, (2, 2, 1)).validation == "passed"
    assert [row[0] for row in held()] == [1, 2, 3, 4]
    assert send(product, (1, 3)).status == "blocked"


@pytest.mark.parametrize("word", ["NULL", "\\N", "None"])
def test_text_for_a_missing_value_marks_no_delete(word):
    product = orders(changes=dr.Changes("at", deleted="deleted_at IS NOT NULL"))
    export = file("a.csv", "id,at,kg,deleted_at", f"1,1,1,{word}", "2,1,1,2026-05-04")
    assert "Name that text in the source's null=" in str(dr.check(product, export).failure)
    dr.run(product, dr.Csv(export, null=word))
    assert held() == [(1, 1, 1)]


def test_a_first_load_of_nothing_but_deletes_blocks():
    assert failures(send(orders(), *((id, 1) for id in range(500)))) == {"nonempty": 1}


def test_a_marker_that_no_record_has_ever_had_is_a_warning():
    assert dr.run(orders(), [{"id": 1, "at": 1, "kg": 1}]).checks["max_deleted"].status == "warning"
    dr.run(orders(), [{"id": 1, "at": 2, "op": "D"}])
    assert dr.run(orders(), [{"id": 2, "at": 3, "kg": 1}]).validation == "passed"


def test_dicts_that_all_lack_an_optional_key_are_a_warning():
    product = orders(contract=CONTRACT.replace(columns={**CONTRACT.columns, "note": dr.Column("string", False)}))
    assert "lacks the optional columns note" in dr.run(product, [{"id": 1, "at": 1, "kg": 1}]).checks["schema"].message


def test_a_new_contract_makes_a_release_and_judges_the_rows_that_stay():
    send(orders(), (1, 1, 100), (2, 1, 5), (3, 1, 5))
    columns = {**CONTRACT.columns, "kg": dr.Column("int64", max=10, unique=True), "note": dr.Column("string", False)}
    tighter = orders(contract=CONTRACT.replace(columns=columns, version="2"))
    assert failures(send(tighter, (4, 2, 1))) == {"max:kg": 1, "unique:kg": 2}
    send(orders(), (1, 2), (2, 2))
    assert send(tighter).release.collect().column_names == ["id", "at", "kg", "note"]


def test_frames_with_an_empty_marker_or_no_columns():
    assert counts(dr.run(orders(), pd.read_csv(file("a.csv", "id,at,kg,op", "1,1,1,")))) == (1, 0, 0, 0)
    assert dr.run(orders(), pd.DataFrame([])).status == "cached"


def test_a_check_writes_nothing():
    send(orders(), (1, 1, 10), (9, 1, 10))
    before = files_here()
    assert counts(dr.check(orders(), feed((5, 2, 1)))) == (1, 0, 0, 0)
    assert files_here() == before


def test_keys_of_several_columns_and_values_of_every_type():
    columns = {"shop": "string", "day": "date", "at": "decimal(9,2)", "tags": "list<string>", "x": "float64"}
    contract = dr.Contract({**columns, "x": dr.Column("float64", required=False)}, key=["shop", "day"])
    product = orders(contract=contract, changes=dr.Changes("at"))
    rows = [
        {"shop": shop, "day": date(2026, 5, day), "at": Decimal("1.50"), "tags": [shop], "x": float("nan")}
        for shop in ("é", "b")
        for day in (2, 1)
    ]
    dr.run(product, rows)
    assert dr.run(product, rows).status == "cached"
    assert failures(dr.check(product, [rows[0] | {"tags": []}])) == {"unique_key": 1}
    release = dr.run(product, [rows[0] | {"at": 2, "tags": []}]).release
    assert release.collect()["tags"].to_pylist() == [["b"], ["b"], ["é"], []]
    assert release.cursor == Decimal(2)


def test_the_contract_can_gain_a_column_and_widen_a_type(small_files):
    narrow = CONTRACT.replace(columns={"id": "int32", "at": "int32", "kg": "int32"})
    send(orders(contract=narrow), *((id, 1, id) for id in range(40)), (50, 5))
    wide = CONTRACT.replace(columns={**CONTRACT.columns, "note": dr.Column("string", required=False)}, version="2")
    result = dr.run(
        orders(contract=wide), table(id=[1, 50, 2**40], at=[1, 1, 2], kg=[1, 1, 1], note=["a"] * 3, op=["U"] * 3)
    )
    assert counts(result) == (1, 1, 0, 1)
    assert result.release.collect()["note"].null_count == 39
    assert deltalake.DeltaTable(result.release.uri).to_pyarrow_dataset().to_table().num_rows == 41

    required = wide.replace(columns={**wide.columns, "shop": "string"}, version="3")
    with pytest.raises(dr.ContractError, match="shop must not be null, also in the rows that the table keeps"):
        dr.run(orders(contract=required), table(id=[1], at=[2], kg=[1], shop=["a"], op=["U"]))
    with pytest.raises(dr.UnfitError, match=r"merged by \(id\) in the order of at"):
        dr.run(orders(contract=wide, changes=CHANGES.replace(order_by="kg")), feed((1, 1, 1)))


def test_a_table_that_was_replaced_until_now_goes_on_with_changes(small_files):
    rows = [(id, 1, id) for id in range(50)]
    dr.run(orders(changes=None), feed(*reversed(rows)).drop_columns("op"))
    result = send(orders(), (0, 2), (1, 1, 1))
    assert counts(result) == (0, 0, 1, 1)
    assert rows_of(result.release.collect()) == rows[1:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contract": None}, "needs a contract with a key"),
        ({"changes": dr.Changes("updated")}, "order_by names the column 'updated'"),
        ({"changes": dr.Changes("at", lag="5 minutes")}, "at is a number, so lag must be one too"),
        ({"contract": CONTRACT.replace(key=["id", "at"])}, "the key cannot include at"),
        ({"partition_by": "kg"}, "cannot have partition_by as well"),
        ({"rules": {"max_deleted": "kg > 0"}}, "is kept for a check on what a delivery replaces"),
        ({"outputs": "orders.csv"}, "first port must be a Lake"),
        ({"outputs": {"lake": "lake", "feed": Recorder()}}, "the port feed cannot merge"),
        ({"outputs": {"lake": "lake", "log": dr.Database("sqlite:///a.db", "t", mode="append")}}, "port log cannot"),
        ({"execution": dr.ExecutionConfig("spark")}, "Spark cannot distribute this part of orders: its changes"),
    ],
)
def test_what_cannot_merge_is_refused_by_name(options, message):
    with pytest.raises(dr.DefinitionError, match=message):
        dr.validate(orders(**options))


def test_mistakes_in_the_options_are_refused():
    with pytest.raises(dr.DefinitionError, match="a condition on one row"):
        dr.Changes("at", deleted="count(*) > 1")
    with pytest.raises(dr.DefinitionError, match="full=True is for a product with changes"):
        dr.run(orders(changes=None), feed(), full=True)
