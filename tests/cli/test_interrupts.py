"""Ctrl-C stops a command, also while a library has control."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import file

SLOW = "(SELECT count(*) FROM range(100000000000) WHERE hash(range) = kg)"


@pytest.mark.parametrize(
    "option", [f'transform: "SELECT * FROM input WHERE {SLOW} >= 0"', f'rules: {{slow: "{SLOW} >= 0"}}']
)
@pytest.mark.slow
def test_ctrl_c_inside_duckdb_ends_a_range_of_dates_with_code_130(option):
    for day in (1, 2):
        file(f"in/2026-05-0{day}.csv", "day,kg", f"2026-05-0{day},1")
    file(
        "marked.py",
        "from pathlib import Path",
        "import pandas",
        "def read(business_date):",
        "    Path(f'{business_date}.read').touch()",
        "    return pandas.read_csv(f'in/{business_date}.csv')",
    )
    product = ["source: {python: 'marked:read'}", "partition_by: {column: day, start: 2026-05-01}", "outputs: lake"]
    file("dataraft.yaml", "products:", "  p:", *(f"    {line}" for line in (*product, option)))
    command = [Path(sys.executable).with_name("dataraft"), "run", "--date", "2026-05-01..2026-05-02"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as child:
        try:
            while not Path("2026-05-01.read").exists():
                assert child.poll() is None
                time.sleep(0.05)
            time.sleep(2)
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 130
        finally:
            child.kill()
    assert not Path("2026-05-02.read").exists()
    assert not Path("lake").exists()
