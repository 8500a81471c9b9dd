"""Erasing a person: from each kind of product and port, after a kill, and beside a run."""

import random
import shutil
import threading
from datetime import date, timedelta
from pathlib import Path

import deltalake
import polars
import pytest
from byte_search import files_with
from support import Killed, file, seeds, slow, table

import dataraft_core as dr
from dataraft_core.errors import DefinitionError, LakeError
from dataraft_core.lake import erasing

ANA, BO = "ana.lindqvist@example.org", "bo.okafor@example.org"
WHO = {"by": "team:privacy", "reason": "Request 17"}
CONTRACT = dr.Contract({"id": "int64", "email": "string", "kg": "int64"}, key="id")
LIGHT = {"light": dr.Rule("kg >= 0", action="quarantine", threshold=1)}


def people(**options):
    return dr.Product("people", **{"contract": CONTRACT, "outputs": dr.Lake("lake"), **options})


def rows(*emails, kg=1):
    return table(id=list(range(len(emails))), email=list(emails), kg=[kg] * len(emails))


def erase(products, value=ANA, **options):
    return dr.erase(products, {"email": value}, **{"apply": True, **WHO, **options})


def emails(release):
    return sorted(release.collect()["email"].to_pylist())


def test_a_preview_counts_and_an_erasure_keeps_time_travel(lake):
    product = people(outputs={"lake": lake, "copy": "out/people.csv"})
    first = dr.run(product, rows(ANA, BO, f"x{ANA}")).release
    dr.run(product, rows(ANA, BO, kg=2))
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    preview = erase(product, apply=False)
    assert preview.counts == {"people": {"rows in the lake": 2, "rows in copy": 1}}
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before

    erasure = erase(product)
    assert (erasure.counts, erasure.unreachable, erasure.behind) == (preview.counts, [], [])
    assert emails(lake.release("people", first.id)) == [BO, f"x{ANA}"]
    assert [release.rows for release in lake.releases("people")] == [2, 1]
    assert ANA not in Path("out/people.csv").read_text()
    assert deltalake.DeltaTable("lake/products/people").to_pyarrow_table(engine="datafusion")["email"].to_pylist() == [
        BO
    ]
    assert polars.read_delta("lake/products/people", version=first.version).height == 2
    assert lake.verify().ok
    assert dr.status(product).ok
    [entry] = [each for each in dr.log(lake) if each.kind == "erasure"]
    assert (entry.by, entry.reason) == ("team:privacy", "Request 17")
    assert ANA not in repr(erasure) + repr(entry)


def test_nothing_brings_the_rows_back_until_it_is_lifted(lake, db):
    product = people(outputs={"lake": lake, "db": db()})
    first = dr.run(product, rows(ANA, BO)).release
    dr.run(product, rows("changed@example.org", BO))
    erase(product)
    assert db.rows("email") == [(BO,)]
    dr.rollback(product, to=first.id, by="team:ops", reason="A test")
    again = dr.run(product.replace(rules={"total": "(SELECT sum(kg) FROM input) = 2"}), rows(ANA, BO))
    assert (again.status, again.checks["erased"].failed) == ("published", 1)
    assert (emails(lake.release("people")), db.rows("email")) == ([BO], [(BO,)])
    assert files_with(ANA, "store.duckdb") == []

    assert erase(product, lift=True).lifted
    dr.run(product, rows(ANA, BO))
    assert db.rows("email") == [(ANA,), (BO,)]


@pytest.mark.parametrize(
    ("where", "options", "message"),
    [
        ({"mail": ANA}, {}, "No product has the column mail"),
        ({"email": ""}, {}, "none may be empty"),
        ({"id": ANA}, {}, "not of its type"),
        ({"email": ANA}, {"reason": f"Asked by {ANA}"}, "must not have the value"),
    ],
)
def test_what_is_refused(where, options, message):
    dr.run(people(), rows(ANA))
    with pytest.raises(DefinitionError, match=message) as raised:
        dr.erase(people(), where, **{**WHO, **options}, apply=True)
    assert ANA not in str(raised.value)


def test_nothing_is_erased_from_a_damaged_table(lake):
    dr.run(people(), rows(ANA, BO)), dr.run(people(), rows(ANA))
    min(Path("lake/products/people").glob("*.parquet")).write_bytes(b"PAR1")
    with pytest.raises(LakeError, match="Nothing is erased"):
        erase(people())
    assert "erasure" not in [each.kind for each in dr.log(lake)]


@pytest.mark.slow
def test_a_port_that_is_down_or_restored_is_behind_until_sync(lake, postgres):
    product = people(outputs={"lake": lake, "db": postgres(mode="append")})
    dr.run(product, rows(ANA, BO))
    tables = [name for (name,) in postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
    postgres.sql("CREATE SCHEMA old", *(f"CREATE TABLE old.{name} AS TABLE {name}" for name in tables))
    with postgres.down():
        assert erase(product).behind
        with pytest.raises(dr.PublishError):
            dr.sync(product)
        assert "behind" in [each.kind for each in dr.status(product).problems]
    for _ in range(2):
        assert "behind" in [each.kind for each in dr.status(product).problems]
        dr.sync(product)
        assert (postgres.rows("email"), dr.status(product).ok) == ([(BO,)], True)
        postgres.sql(*(f"DELETE FROM {name}" for name in tables))
        postgres.sql(*(f"INSERT INTO {name} TABLE old.{name}" for name in tables))


@pytest.mark.parametrize("step", ["finish", *map(slow, ["_amend_manifests", "remove_bounds", "_recounting"])])
def test_sync_finishes_an_erasure_that_was_killed(lake, monkeypatch, step):
    product = people(outputs={"lake": lake, "copy": "out/people.parquet"})
    dr.run(product, rows(ANA, BO)), dr.run(product, rows(ANA, BO, kg=2))

    def killed(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(erasing, step, killed)
        erase(product)
    assert not dr.status(product).ok
    dr.sync(product)
    assert files_with(ANA) == []
    assert [(each.rows, emails(each)) for each in lake.releases("people")] == [(1, [BO])] * 2
    assert (lake.verify().ok, dr.status(product).ok) == (True, True)


@pytest.mark.slow
def test_deliveries_beside_an_erasure_bring_nothing_back(lake):
    contract = dr.Contract({"day": "date", "email": "string"})
    product = people(contract=contract, partition_by=dr.Daily("day"), outputs={"lake": lake, "copy": dr.Lake("other")})

    def deliver(day):
        sent = table(day=[date(2026, 5, day)] * 2, email=[ANA, BO])
        return dr.run(product, sent, business_date=date(2026, 5, day), stop_on_failure=False)

    deliver(1)
    sender = threading.Thread(target=lambda: [deliver(day).ok or deliver(day) for day in range(2, 29)])
    sender.start()
    erase(product)
    sender.join()
    dr.sync(product)
    assert files_with(ANA) == []
    assert emails(lake.release("people")) == emails(dr.Lake("other").release("people")) == [BO] * 28


def test_keys_are_followed_through_a_bundle_and_what_cannot_be_matched_is_stale(lake):
    customers = people()
    orders = dr.Product(
        "orders",
        contract=dr.Contract({"person": "int64", "street": "string"}),
        rules={"known": dr.Reference("person", to=customers, on="id")},
        outputs=lake,
    )
    bundle = dr.Bundle("shop", [customers, orders])
    count = dr.Product("count", orders, transform="SELECT count(*) AS n FROM input", outputs=lake)
    dr.run(
        bundle,
        sources={"people": rows(ANA, BO), "orders": table(person=[0, 1], street=["Secret Lane 7", "High Street"])},
    )
    dr.run(count, upstream=False)
    dr.freeze_report(lake, "r", [dr.measure(dr.Metric("kg", "sum(kg)", "people", approved_by="team:finance"), lake)])

    assert erase([bundle, count]).stale == ["count"]
    assert files_with(ANA) == files_with("Secret Lane 7") == []
    assert [(each.kind, each.product) for each in dr.status([bundle, count]).problems] == [("stale", "count")]
    dr.sync([bundle, count])
    assert lake.release("count").collect().to_pylist() == [{"n": 1}]
    assert (lake.verify().ok, dr.status([bundle, count]).ok) == (True, True)
    assert "erase" in str(dr.verify_report(lake, "r"))
    assert dr.run(bundle, sources={"people": rows(ANA, BO), "orders": table(person=[0, 1], street=["a", "b"])}).ok


def test_a_port_that_gets_only_tokens_loses_the_rows_too(lake):
    view = dr.Output("out/partner.csv", view="SELECT token(email) AS who, kg FROM input", token_key="a long secret")
    product = people(outputs={"lake": lake, "partner": view})
    dr.run(product, rows(ANA, BO))
    assert erase(product).unreachable == []
    assert len(Path("out/partner.csv").read_text().splitlines()) == 2
    assert dr.status(product).ok


@pytest.mark.slow
def test_an_erasure_on_s3(s3, bucket):
    lake = dr.Lake(f"{bucket}/lake", storage_options=s3.options)
    product = people(source="in/people.csv", outputs=lake, archive=True)
    for kg in (1, 2):
        file("in/people.csv", "id,email,kg", f"1,{ANA},{kg}", f"2,{BO},{kg}")
        dr.run(product)
    erase(product)
    for each in s3.client.list_objects_v2(Bucket=bucket[5:])["Contents"]:
        Path("fetched", each["Key"]).parent.mkdir(parents=True, exist_ok=True)
        s3.client.download_file(bucket[5:], each["Key"], f"fetched/{each['Key']}")
    assert (files_with(ANA, "in"), lake.verify().ok) == ([], True)
    assert [emails(each) for each in lake.releases("people")] == [[BO]] * 2


KINDS = {
    "whole": {},
    "daily": {"partition_by": dr.Daily("day")},
    "senders": {"partition_by": [dr.Daily("day"), dr.Each("shop", ["a", "b"])]},
    "changes": {"changes": dr.Changes(order_by="at", deleted="kg = 0")},
}


@pytest.mark.parametrize("seed", seeds(32))
def test_after_any_history_no_byte_is_left_and_all_else_is_untouched(seed, lake, sqlite):
    chance, kind = random.Random(seed), list(KINDS)[(seed + 3) % 4]
    columns = {"id": "int64", "email": "string", "kg": dr.Column("int64", max=99), "day": "date", "shop": "string"}
    contract = dr.Contract({**columns, "at": "int64"}, key=["email"] if seed % 8 == 4 else ["id"], allow_empty=True)
    ports = {"lake": lake, "db": sqlite(), "view": dr.Output("out/v.parquet", view="SELECT * FROM input WHERE kg > 2")}
    if kind in ("daily", "senders"):
        contract, ports["view"] = contract.replace(key=()), dr.Lake("other")
    rules = LIGHT if kind == "changes" else {**LIGHT, "usual": dr.History("warn")}
    product = people(source="in/sent.csv", contract=contract, rules=rules, outputs=ports, archive=True, **KINDS[kind])
    everyone = [ANA, BO, *(f"person{number}@example.org" for number in range(4))]
    for step in range(chance.randint(3, 9)):
        day, shop = date(2026, 5, chance.randint(1, 3)), chance.choice("ab")
        weights = [-1, 0, 1, 3, 5, 7, 9] * 4 + [100] * bool(step)
        chosen = chance.sample(range(6), chance.randint(1, 6))
        lines = [f"{id},{everyone[id]},{chance.choice(weights)},{day},{shop},{step}" for id in chosen]
        file("in/sent.csv", "id,email,kg,day,shop,at", *lines)
        slice = {"business_date": day, "partition": shop if kind == "senders" else None}
        dr.run(product, stop_on_failure=False, evidence="evidence", **slice)
        kept = lake.releases("people")
        if kept and chance.random() < 0.2:
            lake.clean(keep=2, older_than=timedelta(0), apply=True)
        elif len(kept) > 1 and chance.random() < 0.2:
            earlier, part = chance.choice(kept[:-1]), {"daily": [day], "senders": [(day, shop)]}.get(kind)
            if not part or earlier.origin(part[0]):
                dr.rollback(product, earlier, partitions=part, by="team:ops", reason="A test", stop_on_failure=False)
    shutil.rmtree("in")

    def others(release):
        return sorted((row for row in release.collect().to_pylist() if row["email"] != ANA), key=str)

    expected = {release.id: others(release) for release in lake.releases("people")}
    in_database = [row for row in sqlite.rows() if ANA not in row]
    erasure = erase(product, evidence="evidence")
    assert (files_with(ANA), erasure.unreachable, erasure.behind) == ([], [], [])
    assert {each.id: sorted(each.collect().to_pylist(), key=str) for each in lake.releases("people")} == expected
    assert {each.id: each.rows for each in lake.releases("people")} == {id: len(kept) for id, kept in expected.items()}
    assert sqlite.rows() == in_database
    assert deltalake.DeltaTable("lake/products/people").to_pyarrow_table(engine="datafusion").num_rows == len(
        [*expected.values()][-1]
    )
    assert lake.verify().ok
    assert "behind" not in [each.kind for each in dr.status(product).problems]
    file("in/sent.csv", "id,email,kg,day,shop,at", f"0,{ANA},5,{day},{shop},20", f"1,{BO},5,{day},{shop},20")
    assert dr.run(product, **slice).ok
    assert files_with(ANA, "in") == []
