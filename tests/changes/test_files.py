"""Which files a change touches, and what becomes of them over many deliveries."""

import random
import uuid
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from change_support import held, orders, rows_of, send
from support import seeds, table

import dataraft_core as dr
from dataraft_core.storage.folder import Folder

BY_UUID = dr.Contract({"id": "string", "at": "int64"}, key="id")


def uuids(chance, count):
    return [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(count)]


@pytest.fixture
def files_read(monkeypatch):
    """The names of the data files that are opened."""
    names = set()

    def noting(method):
        def call(folder, name):
            if name.startswith("part-") and name.endswith(".parquet") and "_dataraft" not in folder.address:
                names.add(name)
            return method(folder, name)

        return call

    for method in ("open", "read"):
        monkeypatch.setattr(Folder, method, noting(getattr(Folder, method)))
    return names


def test_only_the_files_with_a_changed_key_are_read_and_written(small_files, files_read):
    ids = random.Random(0).sample(range(160), 160)
    before = send(orders(), *((id, 1, 1) for id in ids)).release.files()
    assert len(before) == 10
    files_read.clear()
    after = send(orders(), (3, 2, 2), (100, 2), (900, 2, 2)).release.files()
    assert set(before) - set(after) == files_read == {before[0], before[6]}


@pytest.mark.parametrize("seed", seeds(4))
def test_files_stay_in_key_order_and_few_over_many_deliveries(small_files, seed):
    chance, model = random.Random(seed), {}
    for at in range(1, 60):
        newest = at * 10
        pool = [range(newest - 20, newest), range(newest), range(-newest, 20 - newest), range(-900, 900)][seed]
        ids = chance.sample(pool, chance.choice([1, 3, 8]) if at != 30 else 9)
        changes = [(id, at) if chance.random() < 0.2 else (id, at, at) for id in ids]
        model |= {change[0]: change for change in changes}
        release = send(orders(), *changes).release
    rows = sorted(change for change in model.values() if len(change) == 3)
    assert held() == rows
    assert len(release.files()) <= len(rows) / 6 + 3
    if seed in (0, 2):
        assert rows_of(release.collect()) == rows


def test_few_scattered_changes_cut_a_table_into_small_files_and_many_join_them_again(monkeypatch):
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_ROWS", 256)
    monkeypatch.setattr("dataraft_core.changes.placement.LEAST_CUT", 1000)
    monkeypatch.setattr("dataraft_core.changes.placement.PIECES", 60)
    chance, model, files = random.Random(0), {}, []
    for at, count in enumerate([1536, 10, 10, 10, 1000]):
        changes = [(id, at, at) for id in chance.sample(range(1536), count)]
        model |= {change[0]: change for change in changes}
        release = send(orders(), *changes).release
        files.append(set(release.files()))
        assert rows_of(release.collect()) == sorted(model.values())
        assert rows_of(pl.read_delta(release.uri).sort("id").to_arrow()) == sorted(model.values())
    assert len(files[3] - files[2]) <= len(files[3]) / 5
    assert len(files[4]) < 12


def test_many_keys_inside_one_file_become_files_in_order(small_files):
    send(orders(), (0, 1, 1), (500, 1, 1))
    release = send(orders(), *((id, 1, 1) for id in random.Random(0).sample(range(1, 500), 200))).release
    assert rows_of(release.collect()) == held()
    assert max(pq.read_metadata(f"{release.uri}/{name}").num_rows for name in release.files()) <= 24


def test_random_keys_are_added_without_reading_the_table_and_sorted_in_later(small_files, files_read, monkeypatch):
    monkeypatch.setattr("dataraft_core.changes.placement.EFFORT", 2)
    chance, product = random.Random(0), orders(contract=BY_UUID, changes=dr.Changes("at"))
    ids = uuids(chance, 1600)
    loaded = set(dr.run(product, table(id=ids, at=[1] * 1600)).release.files())
    dr.run(product.replace(rules={"no": "false"}), table(id=uuids(chance, 1600), at=[1] * 1600), stop_on_failure=False)
    for _ in range(5):
        files_read.clear()
        ids += uuids(chance, 3)
        release = dr.run(product, table(id=ids[-3:], at=[1] * 3)).release
        assert not loaded & files_read
        assert loaded < set(release.files())

    assert dr.run(product, table(id=[ids[0], ids[-1]], at=[2, 2])).changes.updated == 2
    release = dr.run(product, table(id=ids[::2], at=[3] * len(ids[::2]))).release
    assert release.collect()["id"].to_pylist() == sorted(ids)


def test_a_daily_product_with_random_keys_does_not_read_its_history(files_read):
    contract = dr.Contract({"day": "date", "id": "string"}, key="id")
    product, chance = dr.Product("p", contract=contract, partition_by=dr.Daily("day"), outputs="lake"), random.Random(0)
    days, ids = [date(2026, 5, 1) + timedelta(number) for number in range(7)], uuids(chance, 300)
    for number, day in enumerate(days[:6]):
        files_read.clear()
        dr.run(product, table(day=[day] * 50, id=ids[50 * number :][:50]), business_date=day)
        assert len(files_read) <= 2, "its own file, and the one before it"

    for hashes in list(Path("lake/products/p/_dataraft/keys").iterdir())[::2]:
        hashes.write_bytes(bytes(hashes.stat().st_size))
    result = dr.run(product, table(day=days[6:] * 6, id=ids[::50]), business_date=days[6], stop_on_failure=False)
    assert result.checks["unique_key"].failed == 6


def test_clean_leaves_nothing_of_old_rows_and_verify_covers_the_deleted_keys(lake, small_files):
    for at in range(1, 6):
        send(orders(), *((id, at, at) for id in range(0, 80, 2)), (at * 2 + 1, at))
    lake.clean(keep=1, apply=True)
    release, folder = lake.release("orders"), Path("lake/products/orders")
    assert sorted(path.name for path in folder.glob("*.parquet")) == sorted(release.files())
    assert {path.name for path in folder.glob("_dataraft/changes/*")} == set(release.provenance["state_files"])
    assert send(orders(), (3, 0, 1)).status == "cached"
    assert lake.verify().ok

    deleted_keys = folder / "_dataraft/changes" / list(release.provenance["state_files"])[1]
    deleted_keys.write_bytes(b"damaged")
    assert lake.verify().findings == [f"{deleted_keys.absolute()} has changed since it was published."]
    assert send(orders(), (3, 0, 1)).status == "error"


def test_a_damaged_file_is_not_written_again_under_a_new_digest():
    release = send(orders(), (1, 1, 1), (2, 1, 2)).release
    pq.write_table(table(id=[1, 2], at=[1, 1], kg=[1, 999]), f"{release.uri}/{release.files()[0]}")
    assert "has changed since it was published" in str(send(orders(), (1, 2, 5)).failure)


def test_changes_in_an_object_store(bucket, s3_server):
    lake = dr.Lake(bucket, storage_options=s3_server)
    for changes in ([(1, 1, 1), (9, 1, 9)], [(5, 2, 5), (1, 2)], [(1, 1, 1), (9, 2, 8)]):
        send(orders(outputs=lake), *changes).raise_for_status()
    lake.clean(keep=1, apply=True)
    assert held(lake) == [(5, 2, 5), (9, 2, 8)]
    assert lake.verify().ok
