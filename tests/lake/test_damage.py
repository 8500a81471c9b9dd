"""What other programs and lifecycle rules do to a lake is noticed, and never makes `clean` delete what is needed."""

import contextlib
import json
import random
import re
import shutil
import time
from pathlib import Path

import deltalake
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from support import table

import dataraft_core as dr

TABLE = Path("lake/products/p")
LOG = TABLE / "_delta_log"
PRODUCT = dr.Product("p", partition_by="week", outputs="lake")


def entry(version):
    return LOG / f"{version:020}.json"


def commit(*actions):
    entry(DeltaTable(TABLE).version() + 1).write_text("\n".join(map(json.dumps, actions)))


def live_add(chance):
    live = {Path(uri).name for uri in DeltaTable(TABLE).file_uris()}
    actions = (json.loads(line) for path in sorted(LOG.glob("*.json")) for line in path.read_text().splitlines())
    return chance.choice([action["add"] for action in actions if action.get("add", {}).get("path") in live])


def shorten_retention(chance):
    settings = {"delta.logRetentionDuration": "interval 0 seconds", "delta.enableExpiredLogCleanup": "true"}
    DeltaTable(TABLE).alter.set_table_properties(settings)
    return "retention settings"


def expire_the_log(chance):
    shorten_retention(chance)
    time.sleep(0.01)
    DeltaTable(TABLE).create_checkpoint()
    DeltaTable(TABLE).cleanup_metadata()
    assert not entry(0).exists()
    return "lacks version"


def lose_old_entries(chance):
    DeltaTable(TABLE).create_checkpoint()
    for version in range(chance.randint(1, 6)):
        entry(version).unlink()
    return "lacks version 0"


def lose_one_entry(chance):
    if chance.random() < 0.5:
        DeltaTable(TABLE).create_checkpoint()
    entry(version := chance.randint(1, 5)).unlink()
    return f"lacks version {version}"


def lose_the_last_entries(chance):
    for version in range(chance.randint(4, 6), 7):
        entry(version).unlink()
    return "lacks version 6"


def lose_the_log(chance):
    shutil.rmtree(LOG)
    if chance.random() < 0.5:
        (TABLE / "_dataraft/latest.json").unlink()
    return "lacks version"


def cut_an_entry(chance):
    path = entry(version := chance.choice([3, 6]))
    path.write_bytes(path.read_bytes()[: chance.choice([0, 100])])
    return f"damaged entry for version {version}"


def drop_an_action(chance):
    DeltaTable(TABLE).create_checkpoint()
    path, kind = entry(chance.randint(4, 6)), chance.choice(["add", "remove"])
    path.write_text("\n".join(line for line in path.read_text().splitlines() if kind not in json.loads(line)))
    return "no longer lists|but the log gives it"


def damage_the_checkpoint(chance):
    DeltaTable(TABLE).create_checkpoint()
    [path] = LOG.glob("*.checkpoint.parquet")
    if chance.random() < 0.5:
        path.write_bytes(b"junk")
    else:
        actions = pq.read_table(path)
        pq.write_table(actions.filter(actions["add"].is_null()), path)
    return "damaged checkpoint|list different files"


def delete_by_a_vector(chance):
    added = live_add(chance)
    vector = {"storageType": "i", "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000005c8Xg00000", "sizeInBytes": 34}
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    commit(
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"add": {**added, "deletionVector": {**vector, "cardinality": 1}}},
        {"remove": {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}},
    )
    return "Another program changed"


def move_a_file_to_another_partition(chance):
    commit({"add": {**live_add(chance), "partitionValues": {"week": "9"}}})
    return "Another program changed"


def append(chance):
    write_deltalake(TABLE, table(week=[1], kg=[-1]), mode="append")
    return "Another program changed"


def delete_rows(chance):
    DeltaTable(TABLE).delete("kg = 5")
    return "Another program changed"


def restore_an_old_release(chance):
    DeltaTable(TABLE).restore(chance.randint(1, 5))
    return "Another program changed"


def add_a_column(chance):
    DeltaTable(TABLE).alter.add_columns(deltalake.Field("note", "string"))
    return "Another program changed"


def vacuum(chance):
    DeltaTable(TABLE).vacuum(0, dry_run=False, enforce_retention_duration=False)
    return "is missing"


def lose_a_file(chance):
    (TABLE / live_add(chance)["path"]).unlink()
    return "is missing"


def cut_a_file(chance):
    (TABLE / live_add(chance)["path"]).write_bytes(b"PAR1")
    return "has changed"


HARMLESS_TO_CLEAN = (shorten_retention, vacuum)
DAMAGE = (
    *HARMLESS_TO_CLEAN,
    *(expire_the_log, lose_old_entries, lose_one_entry, lose_the_last_entries, lose_the_log, cut_an_entry),
    *(drop_an_action, damage_the_checkpoint, delete_by_a_vector, move_a_file_to_another_partition, append),
    *(delete_rows, restore_an_old_release, add_a_column, lose_a_file, cut_a_file),
)


def data_files():
    return {path.name for path in TABLE.glob("*.parquet")}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("damage", DAMAGE, ids=lambda damage: damage.__name__)
def test_damage_is_named_and_nothing_that_is_needed_is_cleaned(lake, damage, seed):
    chance = random.Random(seed)
    releases = [dr.run(PRODUCT, table(week=[kg % 3] * 2, kg=[kg, 10 + kg])).release for kg in range(6)]
    pinned = chance.choice(releases[:3])
    pinned.pin("audit")
    needed, rows = {*pinned.files(), *releases[-1].files()}, releases[-1].collect()

    finding = damage(chance)
    before = data_files()
    assert re.search(finding, " ".join(lake.verify().findings))
    if damage in HARMLESS_TO_CLEAN:
        lake.clean(keep=1, apply=True)
        assert data_files() == needed & before
    else:
        with pytest.raises(dr.LakeError, match="Nothing of p is cleaned"):
            lake.clean(keep=1, apply=True)
        assert data_files() == before

    # The current release is the right one or an error, and never absent or an older one.
    try:
        assert lake.release("p").collect() == rows
    except dr.LakeError as error:
        assert not isinstance(error, dr.NoReleaseError)
    # A run is green only if a Delta reader gets its rows, and the others as they were.
    if damage not in (lose_a_file, cut_a_file) and dr.run(PRODUCT, table(week=[7], kg=[7]), stop_on_failure=False).ok:
        found = DeltaTable(TABLE).to_pyarrow_dataset().to_table()["kg"].to_pylist()
        assert sorted(found) == sorted([7, *rows["kg"].to_pylist()])


def test_our_own_commits_keep_the_log_whatever_its_settings_say(lake):
    dr.run(PRODUCT, table(week=[0], kg=[0]))
    shorten_retention(None)
    for kg in range(21):
        dr.run(PRODUCT, table(week=[0], kg=[kg]))
    assert len(lake.releases("p")) == 22


def test_a_foreign_table_with_a_short_log_is_no_product(lake):
    for _ in range(2):
        write_deltalake("lake/products/theirs", table(kg=[1]), mode="append")
    DeltaTable("lake/products/theirs").create_checkpoint()
    Path("lake/products/theirs/_delta_log", entry(0).name).unlink()
    dr.run(PRODUCT, table(week=[0], kg=[0]))
    with contextlib.suppress(dr.LakeError):
        dr.run(dr.Product("theirs", table(kg=[2]), outputs=lake))
    assert lake.products() == ["p"]
    assert lake.clean(keep=1, apply=True).files == []
    assert DeltaTable("lake/products/theirs").version() == 1
