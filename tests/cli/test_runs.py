import importlib.metadata
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import file, files_here

import dataraft_core as dr


def released():
    return dr.Lake("lake").release("sales").collect()["kg"].to_pylist()


def test_check_writes_nothing_and_run_publishes(dataraft, deliver):
    deliver(1, 5, 6)
    before = files_here()
    assert dataraft("check sales --date 2026-05-01").code == 0
    assert files_here() == before
    answer = dataraft("run --date 2026-05-01")
    assert (answer.code, answer.err, released()) == (0, "", [5, 6])
    assert "sales for 2026-05-01: published, 2 rows" in answer.out
    assert len(dr.list_runs("runs")) == 1


def test_a_blocked_run_shows_lines_and_text_but_its_json_shows_no_cell(dataraft, deliver):
    deliver(1, 5, "[red]x\x1b[2J")
    answer = dataraft("run -d 2026-05-01")
    assert answer.code == 3
    assert r"line 3 type:kg kg='[red]x\x1b[2J'" in answer.words
    assert "Rejected rows: .dataraft/rejects/sales/" in answer.out
    assert "--waive" not in answer.out
    answer = dataraft("run -d 2026-05-01 --json")
    assert (answer.code, answer.json["status"], "[red]" in answer.out) == (3, "blocked", False)


def test_the_suggested_waiver_works_for_that_delivery_alone(dataraft, deliver):
    Path(deliver(1, 500, -1)).rename("it's [b] $new.csv")
    Path("dataraft.yaml").rename("my project.yaml")
    suggested = dataraft("""run -d 2026-05-01 --data "it's [b] $new.csv" -f 'my project.yaml'""").suggested
    assert dataraft(suggested).code == 2
    command = suggested.replace("WHO", "team:ops").replace("WHY", "'[/] a real load'")
    answer = dataraft(command)
    assert (answer.code, released()) == (0, [500, -1])
    assert "waived by team:ops: [/] a real load" in dataraft("releases --lake lake").out
    Path(deliver(1, 501, -1)).replace("it's [b] $new.csv")
    assert dataraft(command).code == 3


def test_a_range_goes_on_past_blocked_and_missing_dates(dataraft, deliver):
    deliver(1, 1), deliver(2, 500, 2), deliver(4, 4)
    answer = dataraft("run -d 2026-05-01..2026-05-04")
    assert (answer.code, released()) == (3, [1, 4])
    assert "2026-05-02 blocked 2 light failed (1 of 2)" in answer.words
    assert "2 published (2 rows), 1 blocked, 1 missing" in answer.out
    runs = dataraft("check -d 2026-05-03..2026-05-04 -d 2026-05-01 --json")
    assert (runs.code, [run["status"] for run in runs.json["runs"]]) == (5, ["completed", "missing", "completed"])


def test_a_failed_port_stops_a_range_and_retry_finds_the_product(dataraft, deliver):
    source, _ = deliver(1, 1), deliver(2, 2)
    file("outbox")
    answer = dataraft("run -d 2026-05-01..2026-05-02")
    assert (answer.code, "1 partial, 1 not run" in answer.out, "retry_ports" in answer.out) == (4, True, False)
    status = dataraft("status -d 2026-05-01")
    assert (status.code, status.actions) == (4, ["sync sales"])
    assert dataraft(answer.suggested).code == 4
    assert dataraft(f"{answer.suggested} --assume partner=published").code == 2
    Path("outbox").unlink(), Path(source).unlink()
    assert dataraft(answer.suggested).code == 0
    assert Path("outbox/sales_2026-05-01.csv").exists()
    assert len(dr.Lake("lake").releases("sales")) == 1


def test_an_unknown_outcome_is_settled_with_assume(dataraft):
    file(
        "cut.py",
        "import dataraft_core as dr, pyarrow as pa",
        "class Cut:",
        "    def write(self, delivery, context): raise KeyboardInterrupt",
        "p = dr.Product('p', pa.table({'x': [1]}), outputs={'lake': 'lake', 'queue': Cut()})",
    )
    assert dataraft("run -f cut.py").code == 130
    [action] = dataraft("status -f cut.py").actions
    retry = action.replace(" --assume queue=published", "")
    answer = dataraft(retry)
    assert (answer.code, "--assume queue=published or --assume queue=failed" in answer.out) == (4, True)
    assert dataraft(action).code == 0


def test_abandon(dataraft, deliver):
    deliver(1, 1), file("outbox")
    retry = dataraft("run -d 2026-05-01").suggested
    assert dataraft(f"{retry} --abandon --json").json["status"] == "abandoned"
    assert dataraft("status --json").json["products"][0]["unfinished"] == []
    assert dataraft(f"{retry} --abandon").code == 2


def test_a_missed_catalog_warns_and_is_resent(dataraft):
    file(
        "told.py",
        "import pathlib, dataraft_core as dr, pyarrow as pa",
        "print('loading')",
        "class Catalog:",
        "    def publish(self, record): pathlib.Path('catalog/seen').write_text(record['status'])",
        "p = dr.Product('p', pa.table({'x': [1]}), catalogs=Catalog())",
    )
    answer = dataraft("run -f told.py --json")
    assert (answer.code, answer.json["status"], "dataraft retry --catalogs" in answer.err) == (0, "published", True)
    assert dataraft("retry --catalogs -f told.py").code == 4
    Path("catalog").mkdir()
    assert dataraft("retry --catalogs -f told.py").code == 0
    assert Path("catalog/seen").read_text() == "published"


def test_status_shows_a_missing_date_with_no_run(dataraft, deliver, clock):
    clock("2026-05-02T12:40:00Z")
    deliver(1, 1)
    dataraft("run -d 2026-05-01")
    clock("2026-05-03T12:00:00Z")
    answer = dataraft("status")
    assert answer.code == 5
    assert "2026-05-01 lake late by 40 min 2026-05-02 08:00 EDT 2026-05-02 08:40 EDT" in answer.words
    assert "2026-05-02 lake missing 2026-05-03 08:00 EDT 2026-05-03 lake pending" in answer.words
    assert dataraft("status sales -d 2026-05-01").code == 0


def test_a_secret_stays_out_of_a_failed_run(dataraft, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    file("leaky_source.py", "def make(token):", "    return lambda: int(token)")
    file(
        "dataraft.yaml", "products:", "  p:", "    source: {python: 'leaky_source:make', options: {token: '${TOKEN}'}}"
    )
    for command in ("run", "run --json"):
        answer = dataraft(command)
        assert (answer.code, "hunter2" in answer.out + answer.err) == (1, False)
    assert "Cause: ValueError" in dataraft("run").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run", "sales needs --date"),
        ("run '[/x]'", "There is no product '[/x]'. The products are: sales."),
        ("run -d 5/1", "is not a date"),
        ("run -d 2026-05-02..2026-05-01", "ends before it starts"),
        ("run -d 2026-05-01..9999-01-01", "limit of 10,000 days"),
        ("run -d 2026-04-30..2026-05-01", "outside the dates of sales"),
        ("run -d 2026-05-01 --waive light", "also needs --digest, --by, --reason"),
        ("run -f absent.yaml", "absent.yaml cannot be read"),
        ("run -f absent.py", "There is no file absent.py"),
        ("run -f absent", "No module named 'absent'"),
        ("retry", "either a run id or --catalogs"),
        ("retry 2026", "No product has a publication '2026'"),
        ("retry ../x", "not a valid name"),
        ("run --colour", "No such option"),
    ],
)
def test_wrong_usage_is_one_message(dataraft, deliver, command, message):
    deliver(1, 1)
    answer = dataraft(command)
    assert (answer.code, answer.out, Path("lake").exists()) == (2, "", False)
    assert message in answer.err


def test_the_project_is_found_from_any_folder(dataraft, deliver, monkeypatch, tmp_path):
    deliver(1, 500), deliver(2, 2)
    Path("elsewhere").mkdir(), monkeypatch.chdir("elsewhere")
    assert dataraft("run --json").json["error"]["kind"] == "DefinitionError"
    monkeypatch.setenv("DATARAFT_FILE", "../dataraft.yaml")
    assert dataraft("run -d 2026-05-01..2026-05-02").code == 3
    assert files_here() == []
    assert all((tmp_path / name).is_dir() for name in ("lake", "outbox", "runs", ".dataraft/rejects"))


@pytest.mark.parametrize("command", ["--help", "run --help", "contract diff --help"])
def test_help_imports_nothing_heavy(command):
    script = f"from dataraft_core.cli.main import main; main({shlex.split(command)})"
    ended = subprocess.run([sys.executable, "-X", "importtime", "-c", script], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ended.stderr.splitlines()}
    assert (ended.returncode, "Usage" in ended.stdout, "typer" in imported) == (0, True, True)
    assert not imported & {"pyarrow", "pandas", "duckdb", "deltalake", "dagster", "numpy", "sqlglot"}
    # typer itself loads pydantic once it parses a subcommand's options.
    assert "pydantic" not in imported or command != "--help"


@pytest.mark.slow
def test_a_product_from_a_dbt_model_builds_it_first(dataraft):
    pytest.importorskip("dbt.adapters.duckdb")
    file("a.csv", "n", "1", "2")
    file("analytics/dbt_project.yml", "name: analytics", "profile: analytics")
    file("analytics/models/sources.yml", "sources: [{name: raw, tables: [{name: numbers}]}]")
    file("analytics/models/total.sql", "select sum(n)::int as n from {{ source('raw', 'numbers') }}")
    file(
        "dataraft.yaml",
        "products: {numbers: {source: a.csv}, total: {source: {dbt_model: total}}}",
        "dbt: {project: analytics, database: analytics.duckdb, sources: {raw.numbers: numbers}}",
    )
    answers = [dataraft(f"run {id}") for id in ("total", "numbers", "total")]
    assert [answer.code for answer in answers] == [5, 0, 0]
    assert "dbt build succeeded: 1 success raw.numbers is numbers 1-" in answers[-1].words
    assert dr.Lake("lake").release("total").collect()["n"].to_pylist() == [3]


def test_a_model_of_an_unbound_dbt_project_is_said_not_to_be_built(dataraft):
    file("p.py", "import dataraft_core as dr", "p = dr.Product('p', dr.DbtProject('a', 'a.duckdb').model('total'))")
    answer = dataraft("run -f p.py")
    assert (answer.code, "total is read as dbt last built it" in answer.err) == (5, True)


def test_the_cache_skips_only_an_unchanged_delivery(dataraft):
    file("a.csv", "n", "1")
    file("dataraft.yaml", "products: {p: {source: a.csv}, q: {source: a.csv, code_version: 1}}")
    assert "--cache needs a code_version" in dataraft("run p --cache").err
    assert [dataraft("run q --cache --json").json["status"] for _ in range(2)] == ["published", "cached"]
    file("a.csv", "n", "2")
    assert dataraft("run q --cache --json").json["status"] == "published"


def test_the_command_works_where_a_code_locations_resource_does(dataraft, monkeypatch):
    file("a.csv", "n", "1"), file("out.csv/obstacle")
    file(
        "located.py",
        "import dagster as dg, dataraft_core as dr, dataraft_dagster as drd",
        "products = [dr.Product('p', 'a.csv'), dr.Product('q', 'a.csv', outputs={'lake': 'own', 'copy': 'out.csv'})]",
        "resource = drd.DataRaftResource(lake='shared', workdir=dg.EnvVar('WORK'), evidence='runs')",
        "defs = drd.build_definitions(products, resource=resource)",
    )
    monkeypatch.delenv("WORK", raising=False)
    assert "Set each EnvVar" in dataraft("status -f located.py").err
    monkeypatch.setenv("WORK", "work")
    assert dataraft("run p -f located.py").code == 0
    retry = dataraft("run q -f located.py").suggested
    assert dataraft("status -f located.py").code == 4
    Path("out.csv/obstacle").unlink(), Path("out.csv").rmdir()
    assert dataraft(retry).code == 0
    assert dr.Lake("own").release("q").record.workdir == str(Path("work").absolute())
    assert {path.name for path in Path().glob("*/")} - {"__pycache__"} == {"shared", "own", "runs"}


def test_the_version(dataraft):
    assert dataraft("--version").out == f"dataraft {importlib.metadata.version('dataraft-dagster')}\n"


def test_a_month_may_begin_before_the_product_does(dataraft):
    file("in_2026-05-31.csv", "day", "2026-05-31")
    late = '{source: "in_{business_date}.csv", partition_by: {column: day, start: 2026-05-31}}'
    file("dataraft.yaml", f"products: {{late: {late}}}")
    assert dataraft("run -d 2026-05").code == 0
    assert dr.Lake("lake").release("late").rows == 1


def test_no_upstream_reads_the_release_and_leaves_the_inbox(dataraft):
    products = ["  sales: {source: in.csv, outputs: lake}", "  copy: {source: {product: sales}, outputs: lake}"]
    file("dataraft.yaml", "products:", *products)
    file("in.csv", "kg", "1")
    assert dataraft("run sales").code == 0
    file("in.csv", "kg", "2")
    assert dataraft("run copy --no-upstream").code == 0
    assert released() == dr.Lake("lake").release("copy").collect()["kg"].to_pylist() == [1]


def test_run_all_carries_a_rollback_downstream(dataraft):
    products = ["  sales: {source: in.csv, outputs: lake}", "  copy: {source: {product: sales}, outputs: lake}"]
    file("dataraft.yaml", "products:", *products)
    for kg in ("1", "900"):
        file("in.csv", "kg", kg)
        assert dataraft("run --all").code == 0
    assert dataraft("rollback sales --to 1 --by team:ops --reason scale").code == 0
    assert dataraft("run --all").code == 3
    assert released() == dr.Lake("lake").release("copy").collect()["kg"].to_pylist() == [1]
    waiving = dataraft("run sales").suggested.replace("WHO", "team:ops").replace("WHY", "right")
    assert (dataraft(waiving).code, released()) == (0, [900])
