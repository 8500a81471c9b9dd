"""The manual's recipes work as they are written."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import dagster as dg
import duckdb
import pytest
import yaml
from byte_search import files_with
from dagster_support import Location
from support import ROOT, file, program

import dataraft_core as dr

pytestmark = pytest.mark.slow

BLOCK = re.compile(r"(?:`([^`\s]+)`:|[^:\n]|:)\n\n```(\w+)\n(.*?)```", re.DOTALL)


def shell(command, folder=".", **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | variables | {"PATH": path, "COLUMNS": "200"}
    return subprocess.run(["bash", "-c", command], cwd=folder, env=variables, capture_output=True, text=True)


def follow(recipe, only_files=False, **variables):
    """Save each block that is given a file's name, and run the commands. In what they show, `...` is any text."""
    for name, language, text in BLOCK.findall((ROOT / "docs/recipes" / recipe).read_text()):
        if name:
            file(name, text.rstrip())
        elif language == "console" and not only_files:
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


def assert_the_week_is_whole():
    assert in_warehouse("SELECT count(*), count(DISTINCT shop), sum(amount) FROM tx") == [(171, 25, 1710)]
    totals = dr.Lake("lake").release("totals")
    assert (totals.collect()["shops"].to_pylist(), totals.gaps) == ([24] * 4 + [25] * 3, [])


def test_a_week_of_many_senders():
    follow("many-senders.md")
    assert_the_week_is_whole()
    assert "-10.00" in Path("for_shop12.html").read_text()
    assert dr.Lake("lake").release("by_day").partition_rows(["2026-05-04"]) == {"2026-05-04": 2}


def test_that_week_in_dagster():
    follow("many-senders.md", only_files=True)
    project = Path("dataraft.yaml")
    project.write_text(project.read_text().replace("on_arrival", "{on_arrival: {quiet_seconds: 0}}"))
    with dg.instance_for_test() as instance:
        location = Location([], instance)
        location.defs = runpy.run_path("definitions.py")["defs"]
        shell("python send.py week")
        location.tick("totals_inputs")
        runs = location.run_requested("tx_deliveries") + location.run_requested("tx_deliveries")
        assert (len(runs), [key for key, is_green in runs if not is_green]) == (170, ["2026-05-07|shop12"])
        assert len(location.run_requested("totals_inputs") + location.run_requested("totals_inputs")) == 7
        assert dr.Lake("lake").release("totals").collect()["shops"].to_pylist() == [24, 24, 23, 23, 25, 25, 25]

        shell("python send.py rest")
        runs = location.run_requested("tx_deliveries") + location.run_requested("tx_deliveries")
        assert sorted(runs) == [("2026-05-06|shop07", True), ("2026-05-07|shop12", True)]
        assert sorted(location.run_requested("totals_inputs")) == [("2026-05-06", True), ("2026-05-07", True)]
        assert len(instance.get_dynamic_partitions("tx_shop")) == 25
    assert_the_week_is_whole()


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


def test_moving_from_dagster_dbt_keeps_the_keys_and_their_history(tmp_path):
    follow("from-dagster-dbt.md", only_files=True)
    home = Path(file("home/dagster.yaml", "telemetry: {enabled: false}")).parent.absolute()
    in_warehouse("CREATE SCHEMA raw; CREATE TABLE raw.orders AS SELECT 'west' AS shop, 1::BIGINT AS kg; SELECT 1")
    assert shell("dbt parse", "shop").returncode == 0
    assert shell("dagster asset materialize -f before.py --select warehouse/totals", DAGSTER_HOME=home).returncode == 0

    follow("from-dagster-dbt.md", DAGSTER_HOME=home)
    key = dg.AssetKey(["warehouse", "totals"])
    with dg.DagsterInstance.from_config(str(home)) as instance:
        assert len(instance.fetch_materializations(key, limit=9).records) == 2
        check = dg.AssetCheckKey(key, "unique_totals_shop")
        assert len(instance.event_log_storage.get_asset_check_execution_history(check, limit=9)) == 2
    assert in_warehouse("FROM totals ORDER BY 1") == [("north", 5), ("south", 7)]


def test_a_restated_quarter_and_then_a_pull_request():
    follow("restated-quarter.md")
    assert "an invoice was missed" in Path("q1.html").read_text()
    shell("sed -i s/north,130/north,100/ in/*; dataraft run sales --date 2026-02; dataraft sync")
    follow("pull-request.md")
    assert dr.Lake("lake").release("by_shop").rows == 6


def test_erasing_a_person():
    follow("erasure.md")
    for value in ("old@example.org", "new@example.org", "Quiet Lane"):
        assert files_with(value, "warehouse.duckdb") == []
    assert in_warehouse("SELECT email FROM customers") == [("other@example.org",)]
    assert dr.Lake("lake").release("streets").collect().to_pylist() == [{"streets": 1}]


def test_running_a_year_again_from_the_archive():
    follow("replay.md")
    assert dr.Lake("lake").release("sales").collect()["amount"].to_pylist() == [10] * 12
