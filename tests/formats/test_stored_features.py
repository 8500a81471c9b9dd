"""What changes, bundles, the history rule and dbt have stored still opens. `features_1` is never regenerated."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from bundle_support import close, delivery, sums
from change_support import held, orders, send
from support import table

import dataraft_core as dr
from dataraft_core.dbt.state import State

COPY = dr.Database("sqlite:///copy.db", table="orders")
ORDERS = orders(outputs={"lake": "lake", "copy": COPY, "file": "out/orders.csv"})
WEIGHTS = dr.Product("weights", rules={"usual": dr.History("block")}, outputs="lake")


def weights(number, factor=1):
    return table(kg=[factor * (number + n / 7) for n in range(100, 150)])


@pytest.fixture(autouse=True)
def stored(own_folder):
    """Of the orders 1 to 3, the second was deleted, and then the third in a run that did not reach the file."""
    shutil.copytree(Path(__file__).with_name("features_1"), ".", dirs_exist_ok=True)
    with sqlite3.connect("copy.db") as copy:
        copy.executescript(Path("copy.sql").read_text())


def test_changes_keep_their_cursor_their_deleted_keys_and_their_unfinished_run():
    assert (dr.Lake("lake").release("orders").cursor, held()) == (3, [(1, 1, 5)])
    (waiting,) = dr.unfinished_runs(ORDERS)
    assert dr.retry_ports(ORDERS, waiting["run_id"]).ok
    assert held("out/orders.csv") == [(1, 1, 5)]
    assert COPY.held_release(dr.Context("", "orders")) == dr.Lake("lake").release("orders").id
    send(ORDERS, (2, 1, 7), (4, 4, 8))
    assert held() == held(COPY) == [(1, 1, 5), (4, 4, 8)]
    assert dr.Lake("lake").verify().ok


def test_a_bundle_keeps_its_releases_and_its_members():
    lake, bundle = dr.Lake("closes"), close("closes")
    first, second = lake.bundle_releases("close")
    assert (sums(first), sums(second)) == ((12, 12), (9, 9))
    with pytest.raises(dr.DataRaftError, match="close"):
        dr.run(bundle.members[0], delivery(1)["orders"])
    dr.rollback(bundle, to=first, by="team:ops", reason="Wrong")
    assert sums(lake.bundle("close")) == (12, 12)


def test_profiles_give_the_same_verdicts_as_the_rows_do():
    def verdicts():
        return [dr.check(WEIGHTS, weights(9, factor)).checks["usual"] for factor in (1, 100)]

    from_profiles = verdicts()
    assert [check.status for check in from_profiles] == ["passed", "failed"]
    shutil.rmtree("lake/products/weights/_dataraft/profiles")
    assert verdicts() == from_profiles


def test_dbts_record_names_the_release_behind_a_model():
    state = State.of(json.loads(Path("models.json").read_text()))
    assert state.models["model.analytics.heavy"].sound
    assert state.bindings["source.analytics.raw.weights"]["release"] == dr.Lake("lake").release("weights").id
