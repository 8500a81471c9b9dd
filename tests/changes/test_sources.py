"""The cursor, and the sources that are read from it."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from change_support import CHANGES, CONTRACT, counts, feed, held, orders, send
from support import failures

import dataraft_core as dr

TIMED = dr.Contract({"id": "int64", "at": "timestamp"}, key="id")


class Api:
    """A source that gives the rows after its cursor, and notes each cursor."""

    def __init__(self, *rows):
        self.rows, self.cursors = list(rows), []

    def __call__(self, cursor):
        self.cursors.append(cursor)
        return feed(*(row for row in self.rows if cursor is None or row[1] > cursor))


def test_the_cursor_moves_only_with_a_release_and_a_rollback_rewinds_it():
    api = Api((1, 10, 1))
    product = orders(api, changes=CHANGES.replace(lag=3))
    first = dr.run(product).release
    api.rows += [(2, 20, -1)]
    assert dr.run(product, stop_on_failure=False).status == "blocked"
    api.rows[1:] = [(2, 20, 2), (1, 30)]
    dr.run(product)
    dr.run(product)
    rolled_back = dr.rollback(product, first, by="team:ops", reason="A test")
    assert (counts(rolled_back), held()) == ((1, 0, 1, 0), [(1, 10, 1)])
    dr.run(product)
    dr.run(product, full=True)

    assert api.cursors == [None, 7, 7, 27, 7, None]
    assert held() == [(2, 20, 2)]


def test_a_delivery_by_hand_does_not_hide_the_rows_of_the_source():
    api = Api((1, 1, 1))
    product = orders(api, changes=CHANGES.replace(lag=0))
    dr.run(product)
    assert send(product, (4, 9, 4)).release.cursor == 9
    for id in (2, 3):
        api.rows.append((id, id, id))
        dr.run(product)
    assert held() == [(1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 9, 4)]
    assert api.cursors == [None, 1, 2]


@pytest.mark.parametrize(
    ("kind", "order", "start"),
    [
        ("timestamptz", datetime(2026, 5, 4, 12, tzinfo=UTC), datetime(2026, 5, 4, 11, 55, tzinfo=UTC)),
        ("timestamp", datetime(2026, 5, 4, 12), datetime(2026, 5, 4, 10, 55)),
        ("date", date(2026, 5, 4), date(2026, 5, 3)),
        ("int64", 7, 0),
        ("int64", 5000, 4000),
        ("int64", 1_800_000_000_000, 1_799_998_200_000),
    ],
)
def test_every_kind_of_order_has_a_default_lag(kind, order, start):
    cursors = []

    def source(cursor):
        cursors.append(cursor)
        return [{"id": 1, "at": order}]

    product = orders(source, contract=dr.Contract({"id": "int64", "at": kind}, key="id"), changes=dr.Changes("at"))
    assert [dr.run(product).status for _ in range(2)] == ["published", "cached"]
    assert cursors == [None, start]


def test_the_later_pull_of_a_function_wins_a_tie():
    api = Api()
    for change in [(1, 5, 10), (1, 5, 11), (1, 5), (1, 5, 12)]:
        api.rows = [change]
        dr.run(orders(api))
        assert held() == [change] * (len(change) == 3)
    api.rows = [(1, 4, 9)]
    assert dr.run(orders(api)).status == "cached"
    assert (dr.run(orders(api), full=True).release.cursor, held()) == (4, [(1, 4, 9)])


@pytest.mark.parametrize("transform", [(), "SELECT * FROM input WHERE kg < 100"])
@pytest.mark.parametrize("upstream", [True, False])
def test_a_product_that_reads_another_with_changes_learns_of_its_deletes(lake, transform, upstream):
    api = Api((1, 1, 1), (2, 1, 2), (3, 1, 3))
    copy = orders(orders(api), changes=dr.Changes("at"), transform=transform).replace(id="copy")
    for rows in (api.rows, [(1, 2), (2, 2, 22)]):
        api.rows = rows
        dr.run(orders(api))
        result = dr.run(copy, upstream=upstream)
    assert (counts(result), result.is_full_read) == ((0, 1, 1, 1), False)
    assert result.release.collect() == lake.release("orders").collect()
    assert dr.run(copy, upstream=upstream).status == "cached"


def test_a_product_whose_key_has_the_order_keeps_every_version_of_another():
    api = Api()
    versions = orders(orders(api), contract=CONTRACT.replace(key=["id", "at"]), changes=dr.Changes("at"))
    for at in (1, 2):
        api.rows = [(1, at, at)]
        release = dr.run(versions.replace(id="versions")).release
    assert release.rows == 2


def test_a_first_delivery_by_hand_leaves_all_of_the_source_to_be_read():
    api = Api((1, 1, 1))
    send(orders(api), (9, 9, 9))
    dr.run(orders(api))
    assert held() == [(1, 1, 1), (9, 9, 9)]


def test_a_clock_that_runs_ahead_does_not_hide_later_rows():
    ahead, cursors = datetime.now(UTC) + timedelta(hours=2), []

    def source(cursor):
        cursors.append(cursor)
        return [{"id": 1, "at": ahead}]

    product = orders(
        source, contract=dr.Contract({"id": "int64", "at": "timestamptz"}, key="id"), changes=dr.Changes("at")
    )
    assert dr.run(product).release.cursor == ahead
    dr.run(product)
    assert cursors[1] < datetime.now(UTC)


def fill(db, *rows):
    db.sql('CREATE TABLE IF NOT EXISTS source (id BIGINT, "at" TIMESTAMP)')
    for id, at in rows:
        db.sql(f"INSERT INTO source VALUES ({id}, {f'{at!r}' if at else 'NULL'})")


def test_a_table_is_read_from_the_cursor_less_the_lag(db):
    product = orders(dr.Database(db.url, "source"), contract=TIMED, changes=dr.Changes("at", lag="10 minutes"))
    fill(db, (1, "2026-05-04 11:00:00"), (2, "2026-05-04T11:50:00"), (3, "2026-05-04 12:00:00"))
    assert dr.run(product).rows_read == 3
    fill(db, (4, "2026-05-04 11:55:00"))
    result = dr.run(product)
    assert (result.rows_read, counts(result)) == (3, (1, 0, 0, 2))

    db.sql("DELETE FROM source WHERE id = 1")
    assert dr.run(product).status == "cached"
    assert counts(dr.run(product, full=True)) == (0, 0, 1, 3)
    fill(db, (5, None))
    assert failures(dr.check(product)) == {"order:at": 1}


@pytest.mark.parametrize("test", ['"at" >= $cursor', 'source."at" > $cursor', '$cursor IS NULL OR "at">=$cursor'])
def test_a_query_gets_the_cursor_and_at_first_all_rows(db, test):
    source = dr.Database(db.url, query=f"SELECT * FROM source WHERE {test} -- $cursor")
    product = orders(source, contract=TIMED, changes=dr.Changes("at", lag=timedelta(0)))
    fill(db, (1, "2026-05-04 11:00:00"), (2, "2026-05-04 12:00:00"))
    assert [dr.run(product).rows_read for _ in range(2)] == [2, 1]
    fill(db, (3, "2026-05-04 12:00:00"))
    assert counts(dr.run(product)) == (1, 0, 0, 1)
    fill(db, (4, None))
    assert failures(dr.check(product)) == {"order:at": 1}
    with pytest.raises(dr.SourceError, match="only the source of a product with changes="):
        dr.run(dr.Product("other", source))


def test_a_table_that_feeds_a_transform_is_read_whole(duck):
    step = 'SELECT id, "at" + INTERVAL 5 HOUR AS "at" FROM input'
    product = orders(dr.Database(duck.url, "source"), transform=step, contract=TIMED, changes=dr.Changes("at"))
    fill(duck, (1, "2026-05-04 11:00:00"))
    dr.run(product)
    fill(duck, (2, "2026-05-04 12:00:00"))
    assert counts(dr.run(product)) == (1, 0, 0, 1)


def test_the_contract_types_pages_of_dicts_whatever_each_lacks():
    optional = {"price": "decimal(9,2)", "day": "date", "tags": "list<string>", "code": "string", "raw": "binary"}
    columns = {"id": "int64", "at": "timestamptz"} | {name: dr.Column(kind, False) for name, kind in optional.items()}
    at = "2026-05-04T12:00:00+02:00"
    pages = [
        [{"id": 2**62 + 1, "at": at, "price": 0.1, "code": "007"}],
        [],
        [{"id": "2", "at": datetime.fromisoformat(at), "price": Decimal("1E+3"), "day": "2026-05-04", "tags": ["é"]}],
        [{"id": 3, "at": at, "raw": b"\xff", "code": ""}, {"id": 4, "at": at, "gone": True}],
    ]
    product = orders(
        lambda: iter(pages), contract=dr.Contract(columns, key="id"), changes=dr.Changes("at", deleted="gone")
    )
    result = dr.run(product)

    assert result.validation == "passed"
    assert result.release.collect().drop_columns("at").to_pydict() == {
        "id": [2, 3, 2**62 + 1],
        "price": [Decimal(1000), None, Decimal("0.10")],
        "day": [date(2026, 5, 4), None, None],
        "tags": [["é"], None, None],
        "code": [None, "", "007"],
        "raw": [None, b"\xff", None],
    }
    assert dr.run(product, pages[0]).status == "cached"
    assert failures(dr.check(product, [{"id": 1.5, "at": at}, {"id": 5, "at": at, "price": 0.001}])) == {
        "type:id": 1,
        "type:price": 1,
    }
    pages.clear()
    assert dr.run(product).status == "cached"
    assert dr.run(product.replace(transform="SELECT * FROM input")).status == "cached"


def test_dicts_with_no_contract_keep_their_kinds():
    rows = [{"n": 1, "x": 1.0, "code": "1", "yes": True, "day": date(2026, 5, 4)}, {"x": 2}]
    found = dr.check(dr.Product("p", rows)).collect()
    assert found.schema.types == [pa.int64(), pa.float64(), pa.string(), pa.bool_(), pa.date32()]
    assert found.to_pylist()[0] == rows[0]
    assert "holds a set" in str(dr.check(dr.Product("p", [{"n": {1}}])).failure)
