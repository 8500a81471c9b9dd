"""The monthly close, with the commands that the manual gives."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from dagster_support import Location, materialized
from support import ROOT

from dataraft_core.cli.main import main

PAGE = (ROOT / "docs/bundles.md").read_text()


@pytest.fixture(autouse=True)
def example(own_folder):
    shutil.copytree(ROOT / "examples/close", ".", dirs_exist_ok=True)


def test_the_manual_shows_the_project_and_its_commands_work(capsys):
    assert Path("dataraft.yaml").read_text() in PAGE
    codes = []
    for line in re.findall(r"^\$ dataraft (.*)", PAGE, re.MULTILINE):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line, comments=True))
        codes.append(ended.value.code)
    assert codes == [0, 3, 0, 0, 0, 0]
    assert "301.40" in capsys.readouterr().out
    assert Path("outbox/orders_202605.csv").read_text().split() == ["id,booked_on,total", "5,2026-05-21,61.40"]


def test_it_runs_in_dagster():
    location = Location("dataraft.yaml")
    assert len(materialized(location.run(day="2026-04-01", selection="group:products"))) == 6
