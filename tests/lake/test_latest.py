"""The cache of a table's latest state gives what its log gives, however it is split between its two files."""

import random
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

import dataraft_core as dr
from dataraft_core.lake import latest

PRIVATE = Path("lake/products/tx/_dataraft")
CONTRACT = dr.Contract({"id": "int64", "day": "date"}, key="id")


@pytest.fixture(autouse=True)
def small_base(monkeypatch):
    monkeypatch.setattr(latest, "MOST_DIFFERENCES", 6)


def publish(day, *ids):
    day = date(2026, 1, 1) + timedelta(day)
    rows = pa.table({"id": list(ids), "day": [day] * len(ids)})
    product = dr.Product("tx", source=rows, contract=CONTRACT, partition_by=dr.Daily("day"), outputs=dr.Lake("lake"))
    return dr.run(product, business_date=day)


@pytest.mark.parametrize("seed", range(4))
def test_the_cache_equals_the_log_when_either_file_is_old_or_lost(seed):
    chance, held, copies = random.Random(seed), {}, []
    for number in range(30):
        day = chance.randrange(12)
        held[day] = number
        publish(day, number)
        copies += [(path, path.read_bytes()) for path in PRIVATE.glob("*.json")]
        if chance.random() < 0.4:
            path, content = chance.choice(copies)
            path.write_bytes(chance.choice([content, content, b"{"]))
        release = dr.Lake("lake").release("tx")
        cached, replayed = release.table.snapshot(), release.table.log.replay(number + 1, release.table.log.listing())
        assert (cached.files, cached.index, cached.partitions) == (replayed.files, replayed.index, replayed.partitions)
        assert sorted(release.delivery().collect()["id"].to_pylist()) == sorted(held.values())
    assert (PRIVATE / "base.json").exists()
    with pytest.raises(dr.DataRaftError, match="other partitions already hold"):
        publish(20, held[min(held)])


def test_cleaning_takes_the_keys_of_replaced_rows_out_of_both_files():
    publish(0, 987654321)
    for day in range(1, 6):
        publish(day, day)
    assert b"987654321" in (PRIVATE / "base.json").read_bytes()
    publish(0, 0)
    dr.Lake("lake").clean("tx", keep=1, apply=True)
    assert not any(b"987654321" in path.read_bytes() for path in PRIVATE.glob("*.json"))
