"""The sender's report and the owner's page, from the command line."""

from pathlib import Path

import pytest
from support import file

PROJECT = """
products:
  stock:
    source: in/{business_date}.csv
    contract: {columns: {day: date, qty: {type: int32, min: 0}}}
    partition_by: {column: day, start: 2026-05-01}
    outputs: {lake: {lake: lake, sla: {available_by: "09:00"}}}
"""


@pytest.fixture(autouse=True)
def project():
    Path("dataraft.yaml").write_text(PROJECT)
    for day, qty in {"2026-05-01": 1, "2026-05-02": -1, "2026-05-03": 3}.items():
        file(f"in/{day}.csv", "day,qty", f"{day},{qty}")


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_report_is_written_whatever_the_verdict(dataraft, command):
    assert dataraft(f"{command} stock -d 2026-05-02 --report bad.html").code == 3
    assert "qty must be at least 0" in Path("bad.html").read_text()
    assert dataraft(f"{command} stock -d 2026-05-01 --report good.xlsx").code == 0
    assert Path("good.xlsx").exists()


def test_a_wrong_name_is_refused_before_the_run(dataraft):
    assert dataraft("run stock -d 2026-05-01 --report r.pdf").code != 0
    assert not Path("lake").exists()


def test_the_owners_page_shows_each_state(dataraft, clock):
    for day, hour in [(1, 8), (2, 8), (3, 11)]:
        clock(f"2026-05-0{day}T{hour:02}:00Z")
        dataraft(f"run stock -d 2026-05-0{day}")
    clock("2026-05-04T12:00Z")
    assert dataraft("status --html s.html").code == 3
    page = Path("s.html").read_text()
    for day, state in enumerate(["on time", "blocked", "late", "missing"], 1):
        assert f"2026-05-0{day}: {state}" in page
    assert "qty must be at least 0" in page and "<script" not in page
