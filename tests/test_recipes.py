"""The manual's recipes work as they are written."""

import os
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
import yaml
from support import ROOT, file, program

import dataraft_core as dr

pytestmark = pytest.mark.slow

BLOCK = re.compile(r"(?:`([^`\s]+)`:|[^:\n]|:)\n\n```(\w+)\n(.*?)```", re.DOTALL)


def shell(command, folder=".", **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | variables | {"PATH": path, "COLUMNS": "200"}
    return subprocess.run(["bash", "-c", command], cwd=folder, env=variables, capture_output=True, text=True)


def follow(recipe, **variables):
    """Save each block that is given a file's name, and run the commands. In what they show, `...` is any text."""
    for name, language, text in BLOCK.findall((ROOT / "docs/recipes" / recipe).read_text()):
        if name:
            file(name, text.rstrip())
        elif language == "console":
            for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                finished, code = shell(command, **variables), re.search(r"# exits with (\d)", command)
                assert finished.returncode == (int(code[1]) if code else 0), finished
                assert all(part.strip() in finished.stdout for part in expected.split("...")), finished


def in_warehouse(query):
    with duckdb.connect("warehouse.duckdb") as warehouse:
        return warehouse.sql(query).fetchall()


def test_a_vendors_daily_file():
    follow("vendor-file.md")
    assert in_warehouse("SELECT count(*), sum(amount) FROM sales") == [(4, Decimal("2395.50"))]
    assert "-75,00" in Path("for_the_vendor.html").read_text()
    assert shell("dagster definitions validate -f definitions.py").returncode == 0


def test_a_month_end_close():
    shutil.copytree(ROOT / "examples/close", ".", dirs_exist_ok=True)
    assert Path("dataraft.yaml").read_text() in (ROOT / "docs/recipes/month-end-close.md").read_text()
    follow("month-end-close.md")
    assert dr.verify_report(dr.Lake("lake"), "may").figures[0].recomputed.value == Decimal("301.40")


def test_a_database_pull(postgres):
    program("psql")
    follow("database-pull.md", SHOP_DATABASE=postgres.url)
    assert in_warehouse("SELECT id, total FROM orders ORDER BY id") == [(1, Decimal("19.99")), (2, 6)]


def test_a_second_pod_finishes_what_the_first_began(s3, bucket, postgres):
    follow("kubernetes.md")
    job = yaml.safe_load(Path("cronjob.yaml").read_text())["spec"]["jobTemplate"]["spec"]
    command = " ".join(job["template"]["spec"]["containers"][0]["command"])
    s3.client.put_object(Bucket=bucket.removeprefix("s3://"), Key="inbox/prices.csv", Body=b"article,price\ntea,2.50\n")

    def in_new_pod(name, command):
        Path(name).mkdir()
        shutil.copy("dataraft.yaml", name)
        return shell(command, name, BUCKET=bucket, WAREHOUSE=postgres.url, **s3.options).returncode

    with postgres.down():
        assert in_new_pod("first", command) == 4
    assert in_new_pod("second", command) == 0
    assert in_new_pod("third", "dataraft status") == 0
    assert postgres.rows("article", "prices") == [("tea",)]
