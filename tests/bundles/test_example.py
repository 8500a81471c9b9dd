"""The example of a monthly close, in Dagster."""

import shutil

import pytest
from dagster_support import Location, materialized
from support import ROOT


@pytest.fixture(autouse=True)
def example(own_folder):
    shutil.copytree(ROOT / "examples/close", ".", dirs_exist_ok=True)


def test_it_runs_in_dagster():
    location = Location("dataraft.yaml")
    assert len(materialized(location.run(day="2026-04-01", selection="group:products"))) == 6
