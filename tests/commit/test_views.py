"""A later port's view: its own columns and rows, and nothing else by any path."""

import contextlib
import hashlib
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dagster_support import Location, metadata
from support import Breakable, file, files_here, table

import dataraft_core as dr

COLUMNS = {"id": "int64", "at": "int64", "email": "string", "country": dr.Column("string", allowed=["DE", "Secretia"])}
CONTRACT = dr.Contract(COLUMNS, key="id")
VIEW = "SELECT id, sha256(email) AS email, country FROM input WHERE country = 'DE'"
HIDDEN_ID = 7_654_321_987
SECRETS = [
    b"secret",
    b"Secretia",
    str(HIDDEN_ID).encode(),
    HIDDEN_ID.to_bytes(8, "little"),
    HIDDEN_ID.to_bytes(8, "big"),
]


def people(*rows):
    """Each row as `(id, at, country)`."""
    ids, orders, countries = zip(*rows, strict=True)
    return table(id=ids, at=orders, email=[f"secret{id}@example.org" for id in ids], country=countries)


def product_with(target, view=VIEW, **options):
    outputs = {"lake": dr.Lake("lake"), "partner": dr.Output(target, view=view)}
    return dr.Product("people", **{"contract": CONTRACT, "outputs": outputs, **options})


def read(target):
    return dr.check(dr.Product("people", target)).collect().sort_by("id")


class Spy(Breakable):
    """Notes, as bytes, all that a target is told and given."""

    def __init__(self, target):
        super().__init__(target, broken=False)
        self.seen = []

    def write(self, delivery, context):
        files = (pq.read_table(pa.BufferReader(blob.content)).to_pylist() for blob in delivery.files)
        self.seen.append(repr([delivery.collect().to_pylist(), list(files), delivery.origin, vars(context)]).encode())
        return super().write(delivery, context)


TARGETS = {
    "csv": lambda: dr.Csv("out/p.csv"),
    "parquet": lambda: dr.Parquet("out/p.parquet"),
    "jsonl": lambda: dr.JsonLines("out/p.jsonl"),
    "excel": lambda: dr.Excel("out/p.xlsx"),
    "rds": lambda: dr.Rds("out/rds"),
    "lake": lambda: dr.Lake("out/lake"),
    "sqlite": lambda: dr.Database("sqlite:///out/p.db", "p"),
    "duckdb": lambda: dr.Database("duckdb:///out/p.duckdb", "p"),
}


@pytest.mark.parametrize("changes", [None, dr.Changes("at")], ids=["replaced", "changes"])
@pytest.mark.parametrize("kind", [*TARGETS, "postgres"])
def test_no_byte_that_a_port_gets_is_of_what_its_view_leaves_out(kind, changes, request):
    target = request.getfixturevalue("postgres")("p") if kind == "postgres" else TARGETS[kind]()
    spy, rules = Spy(target), {"known": "email <> 'secret@example.org'"}
    product, left = product_with(spy, rules=rules, changes=changes), []

    def look(*ids):
        assert read(target)["id"].to_pylist() == list(ids)
        for name in filter(lambda name: name.startswith("out/"), files_here()):
            left.append(Path(name).read_bytes())
            with contextlib.suppress(pa.ArrowInvalid, OSError):
                left.append(repr(pq.read_table(name).to_pylist()).encode())

    Path("out").mkdir()
    pq.write_table(people((1, 1, "DE"), (2, 1, "DE"), (HIDDEN_ID, 1, "Secretia")), "secret.parquet", compression="none")
    first = dr.run(product, "secret.parquet")
    look(1, 2)
    spy.broken = True
    failed = dr.run(
        product, people((1, 2, "Secretia"), (2, 1, "DE"), (HIDDEN_ID, 2, "Secretia")), stop_on_failure=False
    )
    spy.broken = False
    dr.retry_ports(product, failed.run_id)
    look(2)
    dr.rollback(product, first.release, by="team:ops", reason="A test")
    look(1, 2)

    assert read(target).to_pylist()[0] == {
        "id": 1,
        "email": hashlib.sha256(b"secret1@example.org").hexdigest(),
        "country": "DE",
    }
    assert len(spy.seen) == 4
    assert [secret for secret in SECRETS for content in (*spy.seen, *left) if secret in content] == []


@pytest.mark.parametrize("kind", ["lake", "sqlite"])
def test_a_partition_whose_rows_the_view_drops_is_emptied(kind):
    target = TARGETS[kind]()
    product = product_with(target, "SELECT id, \"at\" FROM input WHERE country = 'DE'", partition_by="at")
    dr.run(product, people((1, 1, "DE"), (2, 2, "DE"), (3, 987654, "Secretia")))
    dr.run(product, people((1, 1, "Secretia")))
    dr.run(product, people((3, 987654, "Secretia")))
    assert read(target).to_pylist() == [{"id": 2, "at": 2}]
    assert not any(b"987654" in path.read_bytes() for path in Path("out").rglob("*.json"))


def test_a_dated_file_needs_no_partition_column_and_a_view_may_use_the_date():
    contract = dr.Contract({"day": "date", "id": "int64"})
    view = "SELECT id, month($business_date) AS month FROM input"
    product = product_with("p_{business_date}.csv", view, contract=contract, partition_by=dr.Monthly("day"))
    result = dr.run(product, table(day=[date(2026, 5, 4)], id=[1]), business_date="2026-05")
    assert read(result.ports["partner"].address).to_pylist() == [{"id": 1, "month": 5}]


def test_a_database_gets_the_whole_table_of_changes_when_the_view_hides_the_key_or_is_another(sqlite):
    changes = dr.Changes("at")
    dr.run(product_with(sqlite("p"), "SELECT id FROM input", changes=changes), people((1, 1, "DE")))
    product = product_with(sqlite("p"), "SELECT -id AS id FROM input", changes=changes)
    for row in (1, 1, "DE"), (2, 1, "DE"):
        dr.run(product, people(row))
    assert sqlite.rows("id", "p") == [(-1,), (-2,)]


def test_a_view_that_fails_on_the_rows_stops_the_run_before_any_port():
    with pytest.raises(dr.UnfitError, match="its view cannot be applied") as raised:
        dr.run(product_with("p.csv", "SELECT email::INTEGER AS n FROM input"), people((1, 1, "DE")))
    assert "secret" not in str(raised.value)
    assert [(entry.kind, "secret" in entry.detail) for entry in dr.log(dr.Lake("lake"))] == [("error", False)]


@pytest.mark.parametrize(
    ("view", "options", "message"),
    [
        ("SELECT count(*) FROM input", {}, "must work row by row"),
        ("SELECT DISTINCT country FROM input", {}, "must work row by row"),
        ("SELECT id FROM input LIMIT 5", {}, "must work row by row"),
        ("SELECT id, row_number() OVER () AS n FROM input", {}, "must work row by row"),
        ("SELECT a.id FROM input a JOIN input b USING (id)", {}, "must work row by row"),
        ("SELECT id FROM input WHERE id > (SELECT 1)", {}, "must work row by row"),
        ("SELECT * FROM people", {}, "it can read only: input"),
        ("SELECT id, now() AS t FROM input", {}, "reads the clock"),
        ("SELECT mail FROM input", {}, 'there is no column "mail"'),
        ("SELECT id, email AS id FROM input", {}, "two columns one name"),
        ("SELECT * EXCLUDE (country) FROM input", {"partition_by": "country"}, "must pass that column on"),
        ("SELECT * REPLACE (lower(country) AS country) FROM input", {"partition_by": "country"}, "must pass that"),
        ("SELECT id FROM input WHERE country = 'DE'", {"mode": "upsert"}, "never deletes"),
        ("SELECT id + 1 AS id FROM input", {"mode": "upsert"}, "must pass the key on"),
    ],
)
def test_a_mistake_in_a_view_is_found_before_anything_is_read(view, options, message):
    target = dr.Database("sqlite:///p.db", "p", mode=options.pop("mode", "replace"))
    with pytest.raises(dr.DefinitionError, match=message):
        dr.validate(product_with(target, view, **options))


def test_the_first_port_has_no_view():
    with pytest.raises(dr.DefinitionError, match="only a later one can have a view"):
        dr.Product("p", outputs=dr.Output("p.csv", view="SELECT 1 AS one FROM input"))


def test_a_view_in_yaml_shows_its_columns_and_lineage_on_the_asset():
    file("people.csv", "id,email,country", "1,a@example.org,DE", "2,b@example.org,FR")
    file(
        "dataraft.yaml",
        "products:",
        "  people:",
        "    source: people.csv",
        "    contract: {columns: {id: int64, email: string, country: string}}",
        "    outputs:",
        "      lake: lake",
        "      partner: {csv: p.csv, view: \"SELECT id, sha256(email) AS hashed FROM input WHERE country = 'DE'\"}",
        "      copy: copy.csv",
    )
    location = Location("dataraft.yaml")
    specs = {spec.key.to_user_string(): spec.metadata for spec in location.defs.resolve_all_asset_specs()}
    assert [column.name for column in specs["people_partner"]["dagster/column_schema"].columns] == ["id", "hashed"]
    for asset, column in (("people_partner", "hashed"), ("people_copy", "email")):
        [origin] = specs[asset]["dagster/column_lineage"].deps_by_column[column]
        assert (origin.asset_key.to_user_string(), origin.column_name) == ("people", "email")
    assert metadata(location.run(), "people_partner")["dagster/row_count"] == 1
    assert dr.run(dr.load_project("dataraft.yaml").product()).ports["partner"].details["rows"] == 1
