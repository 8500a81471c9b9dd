"""Pulls from a database, whose rows win as they stand."""

import contextlib
from datetime import UTC, datetime, timedelta

import pytest
from change_support import CONTRACT, counts, held, orders
from support import Breakable, failures, file

import dataraft_core as dr

SECONDS = 1_790_000_000


def pulling(db, kind="int64", declared="BIGINT", lag=None, **options):
    db.sql(f'CREATE TABLE source (id BIGINT PRIMARY KEY, "at" {declared}, kg BIGINT)')
    contract = CONTRACT.replace(columns={**CONTRACT.columns, "at": kind})
    return orders(db("source"), contract=contract, changes=dr.Changes("at", lag=lag), **options)


def upsert(*rows):
    values = ", ".join(f"({id}, {at}, {kg})" for id, at, kg in rows)
    return f'INSERT INTO source VALUES {values} ON CONFLICT (id) DO UPDATE SET "at" = excluded."at", kg = excluded.kg'


def weights(lake):
    return dict(zip(*lake.release("orders").collect().select(["id", "kg"]).to_pydict().values(), strict=True))


def waiver(result, check, **options):
    return dr.Waiver(check, result.digest, "team:ops", "A test", **options)


def test_an_update_with_an_earlier_stamp_wins(postgres, lake):
    product = pulling(postgres, "timestamptz", "timestamptz")
    with contextlib.closing(postgres.connect()) as early:
        postgres.on(early, "SELECT 1")
        postgres.sql(upsert((1, "now()", 1)))
        dr.run(product)
        postgres.on(early, upsert((1, "now()", 2)))
        early.commit()
    dr.run(product)
    assert weights(lake) == {1: 2}


@pytest.mark.parametrize(
    ("kind", "declared", "stamp"),
    [("timestamptz", "timestamptz", "now()"), ("int64", "bigint", "nextval('versions')")],
)
def test_a_transaction_that_outlasts_the_lag_is_not_missed(postgres, lake, kind, declared, stamp):
    postgres.sql("CREATE SEQUENCE versions")
    product = pulling(postgres, kind, declared, lag=0)
    postgres.sql(upsert((0, stamp, 0)))
    dr.run(product)
    with contextlib.closing(postgres.connect()) as slow:
        postgres.on(slow, upsert((1, stamp, 1)))
        for id in (2, 3):
            postgres.sql(upsert((id, stamp, id)))
            dr.run(product)
        slow.commit()
    dr.run(product)
    assert weights(lake) == {0: 0, 1: 1, 2: 2, 3: 3}
    assert dr.run(product).rows_read == 1


def test_a_role_that_may_not_see_transactions_can_pull(postgres):
    product = pulling(postgres)
    role = f"reader_{postgres.url[-8:]}"
    postgres.sql(upsert((1, 1, 1)), f"CREATE ROLE {role}", f"GRANT SELECT ON source TO {role}")
    postgres.sql("REVOKE SELECT ON pg_stat_activity FROM PUBLIC")
    with contextlib.closing(postgres.connect()) as connection:
        postgres.on(connection, f"SET ROLE {role}")
        connection.commit()
        assert dr.run(product.replace(source=dr.Database(connection, "source"))).release.rows == 1


def test_ties_and_keys_that_are_made_again_at_a_lower_order(db):
    product = pulling(db)
    db.sql(upsert((1, 3, 1), (2, 3, 2)))
    dr.run(product)
    db.sql(upsert((1, 3, 11)), "DELETE FROM source WHERE id = 2")
    assert counts(dr.run(product, full=True)) == (0, 1, 1, 0)
    db.sql(upsert((1, 3, 12), (2, 1, 22)))
    dr.run(product)
    assert held() == [(1, 3, 12), (2, 1, 22)]


def test_a_restored_source_is_read_whole_once_and_loses_the_lake_no_row(db):
    product = pulling(db)
    db.sql(upsert((1, 9000, 2), (2, 9001, 2)))
    dr.run(product)
    db.sql("DELETE FROM source", upsert((1, 3000, 1), (3, 5000, 1)))
    assert dr.run(product).release.cursor == 5000
    assert held() == [(1, 3000, 1), (2, 9001, 2), (3, 5000, 1)]
    assert dr.run(product).rows_read == 1


@pytest.mark.parametrize(
    ("kind", "declared", "usual", "far"),
    [
        ("int64", "BIGINT", lambda step: SECONDS + step * 9000, SECONDS * 1000),
        ("date", "DATE", lambda step: f"'2026-05-0{1 + step * 3}'", "'9999-12-31'"),
    ],
)
@pytest.mark.parametrize("way", ["quarantine", "waiver"])
def test_an_order_far_out_of_line_blocks_and_hides_nothing_once_it_is_let_by(
    duck, lake, kind, declared, usual, far, way
):
    product = pulling(duck, kind, declared)
    duck.sql(upsert((1, usual(0), 1), (2, far, 2), (3, usual(0), 3)))
    blocked = dr.run(product, stop_on_failure=False)
    assert failures(blocked) == {"order:at": 1}
    if way == "waiver":
        dr.run(product, waiver=waiver(blocked, "order:at"))
    else:
        product = product.replace(rules={"believable": dr.Rule(f'"at" < {far}', "quarantine", 0.5)})
        assert dr.run(product).changes.set_aside == 1
    for step in (1, 2):
        duck.sql(upsert((1, usual(step), step + 10)))
        dr.run(product)
        assert weights(lake)[1] == step + 10


def test_a_waived_order_does_not_freeze_its_key_in_files(lake):
    product = orders(contract=CONTRACT.replace(columns={**CONTRACT.columns, "at": "date"}), changes=dr.Changes("at"))
    export = file("a.csv", "id,at,kg", "1,9999-12-31,1")
    dr.run(product, export, waiver=waiver(dr.check(product, export), "order:at"))
    dr.run(product, file("b.csv", "id,at,kg", "1,2026-05-04,2"))
    assert weights(lake) == {1: 2}


def test_another_unit_can_become_the_new_normal(duck):
    product = pulling(duck)
    duck.sql(upsert((1, SECONDS, 1)))
    dr.run(product)
    duck.sql(upsert((2, SECONDS * 1000, 2)))
    dr.run(product, waiver=waiver(dr.check(product), "order:at", new_normal=True))
    duck.sql(upsert((3, SECONDS * 1000 + 1, 3)))
    assert dr.run(product).validation == "passed"


def test_a_stray_number_hides_no_later_rows(duck, lake):
    product = pulling(duck)
    duck.sql(upsert((1, 5000, 1), (2, 999_999_999, 2)))
    for step in range(3):
        duck.sql(upsert((1, 5000 + step, step)))
        dr.run(product)
        assert weights(lake)[1] == step


@pytest.mark.parametrize("zone", [-8, 0, 9])
def test_a_local_time_nine_hours_ahead_hides_no_later_rows(duck, lake, zone):
    product = pulling(duck, "timestamp", "TIMESTAMP")
    now = datetime.now(UTC).replace(tzinfo=None) + timedelta(hours=zone)
    duck.sql(upsert((2, f"'{now + timedelta(hours=9)}'", 2)))
    for step in range(3):
        duck.sql(upsert((1, f"'{now + timedelta(seconds=step)}'", step)))
        dr.run(product)
        assert weights(lake)[1] == step


def test_a_waiver_outlasts_other_changes_but_covers_no_other_fault(duck):
    product = pulling(duck, rules={"light": "kg < 100"})
    duck.sql(upsert((1, 1, 500), (2, 1, 2)))
    allowed = waiver(dr.check(product), "light")
    for other_fault in [(1, 2, 600), (2, 2, 500)]:
        duck.sql(upsert(other_fault))
        assert dr.run(product, waiver=allowed, stop_on_failure=False).status == "blocked"
        duck.sql(upsert((1, 3, 500), (2, 3, 3), (3, 3, 3)))
    assert dr.run(product, waiver=allowed).checks["light"].status == "waived"


def test_a_waiver_of_a_purge_outlasts_other_changes_but_covers_no_greater_purge(duck):
    product = pulling(duck)
    duck.sql(upsert(*((id, 1, 1) for id in range(1000))))
    dr.run(product)
    duck.sql("DELETE FROM source WHERE id < 600")
    allowed = waiver(dr.check(product, full=True), "max_deleted")
    duck.sql("CREATE TABLE kept AS FROM source", "DELETE FROM source WHERE id < 900")
    assert dr.run(product, full=True, waiver=allowed, stop_on_failure=False).status == "blocked"
    duck.sql("INSERT INTO source FROM kept WHERE id BETWEEN 601 AND 899", upsert((5000, 2, 2)))
    assert dr.run(product, full=True, waiver=allowed).release.rows == 400


def when_checked(action):
    return lambda event: event.state == "checked" and action()


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("as_bundle", [False, True])
def test_a_pull_that_is_overtaken_reads_again(duck, full, as_bundle):
    product = pulling(duck)
    subject = dr.Bundle("one", [product]) if as_bundle else product
    duck.sql(upsert((1, 5, 1)))
    dr.run(subject)

    def overtake():
        duck.sql(upsert((1, 4, 3), (2, 4, 3)))
        dr.run(subject)
        duck.sql(upsert((3, 4, 4)))

    duck.sql(upsert((1, 6, 2)))
    dr.run(subject, full=full, progress=when_checked(overtake))
    assert held() == [(1, 4, 3), (2, 4, 3), (3, 4, 4)]


def test_what_is_read_again_goes_through_the_gate(duck):
    product = pulling(duck)

    def overtake():
        dr.run(product)
        duck.sql(upsert((2, 2, -1)))

    duck.sql(upsert((1, 1, 1)))
    result = dr.run(product, progress=when_checked(overtake), stop_on_failure=False)
    assert (result.status, result.failing_rows()["id"].to_pylist()) == ("blocked", [2])
    assert (held(), dr.unfinished_runs(product)) == ([(1, 1, 1)], [])


def test_a_full_read_that_is_overtaken_each_time_ends_and_takes_no_row_back(duck):
    product, steps = pulling(duck), []

    def overtake(rows):
        steps.append(10 + len(steps))
        duck.sql(upsert((1, steps[-1], steps[-1]), (steps[-1], steps[-1], 0)))
        return bool(dr.run(product))

    duck.sql(upsert((1, 5000, 1), (2, 1, 2), (3, 1, 3)))
    dr.run(product)
    duck.sql("DELETE FROM source WHERE id = 2", upsert((1, 9, 9), (3, 1, 33)))
    dr.run(product.replace(rules={"slow": dr.Rule("count(*) > 0"), "overtaken": overtake}), full=True)
    assert held() == sorted(duck.rows(table="source"))


def test_a_full_read_after_a_retained_pull_keeps_no_row_that_the_source_lacks(duck, lake):
    port = Breakable(lake, broken=False)
    product = pulling(duck, outputs=port)
    duck.sql(upsert((1, 1, 1)))
    dr.run(product)
    duck.sql(upsert((2, 2, 2)))
    port.broken = True
    assert dr.run(product, stop_on_failure=False).unfinished
    port.broken = False
    duck.sql("DELETE FROM source WHERE id = 2")
    dr.run(product, full=True)
    assert held() == [(1, 1, 1)]
