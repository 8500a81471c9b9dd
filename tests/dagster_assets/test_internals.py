"""A Dagster without one of the internals that are used costs only what that one is for."""

import subprocess
import sys

import dagster as dg
import pytest
from dagster_support import Location, colours, materialized
from support import table

import dataraft_core as dr


def product(kg):
    return dr.Product("p", table(kg=[kg]), rules={"light": "kg < 10"}, outputs="lake")


def test_no_private_annotation_is_read_on_import():
    script = "import dagster; dagster.AssetCheckEvaluation.__new__.__annotations__.clear()\n"
    script += "import dataraft_dagster.internals"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.fixture
def changed_dagster(monkeypatch):
    def gone(*_):
        raise AttributeError

    monkeypatch.delitem(dg.AssetCheckEvaluation.__new__.__annotations__, "target_materialization_data")
    monkeypatch.setattr(dg.DagsterInstance, "add_run_tags", gone)


def test_products_are_still_published_and_blocked(changed_dagster):
    instance = dg.DagsterInstance.ephemeral()
    good = Location([product(1)], instance).run()
    assert (good.success, materialized(good)) == (True, ["p"])
    bad = Location([product(50)], instance).run()
    assert (bad.success, colours(bad)["light"]) == (False, "red")
    assert dr.Lake("lake").release("p").collect() == table(kg=[1])
