import shutil
from pathlib import Path

import pytest
import yaml
from support import public_data

import dataraft_core as dr

CONSUMER = "  totals:\n    source: sales\n    transform: SELECT sum(kg) AS total FROM input\nmetrics:"


def edit(*replacements):
    text = Path("dataraft.yaml").read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    Path("dataraft.yaml").write_text(text)


def test_diff_against_the_release(dataraft, deliver):
    deliver(1, 1), edit(("metrics:", CONSUMER))
    dataraft("run sales -d 2026-05-01")
    answer = dataraft("contract diff")
    assert (answer.code, answer.words) == (0, "sales: unchanged totals: no earlier contract")

    edit(("day: date,", "day: date, gate: {type: string, required: false},"))
    answer = dataraft("contract diff sales")
    assert (answer.code, "give it a new version" in answer.out) == (6, True)
    edit(("version: 1.0", "version: 1.10"))
    answer = dataraft("contract diff sales")
    assert (answer.code, "sales: compatible, version 1.0 to 1.10" in answer.out) == (0, True)

    edit(("kg: {", "mass: {"))
    answer = dataraft("contract diff sales --json")
    assert answer.code == 6
    assert [one["name"] for one in answer.json["products"][0]["affected"]] == ["totals", "weight"]
    assert "kg renamed to mass breaking breaking" in dataraft("contract diff").words


def test_diff_against_another_file_sees_rules_and_removed_products(dataraft, deliver):
    shutil.copy("dataraft.yaml", "old.yaml")
    Path("sales.odcs.yaml").write_text(dataraft("contract export").out)
    for old in ("old.yaml", "sales.odcs.yaml"):
        assert dataraft(f"contract diff --against {old}").words == "sales: unchanged"
    edit(("kg < 100", "kg < 50"))
    assert dataraft("contract diff --against old.yaml").code == 6
    edit(("  sales:", "  turnover:"), ("product: sales", "product: turnover"))
    assert "sales: breaking, the product is gone" in dataraft("contract diff --against old.yaml").out


def test_export_then_import_keeps_the_promises(dataraft, deliver):
    Path("sales.odcs.yaml").write_text(dataraft("contract export sales --odcs-version 3.1").out)
    Path("again.yaml").write_text(dataraft("contract import sales.odcs.yaml").out)
    first, again = (dr.load_project(name).products["sales"] for name in ("dataraft.yaml", "again.yaml"))
    assert (dr.diff_contracts(first, again).changes, again.partition_by) == ((), first.partition_by)
    assert dataraft(f"check -f again.yaml --data {deliver(1, 500)}").code == 3


def test_every_public_example_that_imports_gives_a_project_with_the_same_promises(dataraft):
    imported = 0
    for example in sorted(public_data("odcs").rglob("*.odcs.yaml")):
        answer = dataraft(f"contract import {example} --skip-unsupported")
        assert answer.code in (0, 2)
        if answer.code == 0:
            Path("imported.yaml").write_text(answer.out)
            [product] = dr.load_project("imported.yaml").products.values()
            assert dr.diff_contracts(dr.import_odcs(example, skip_unsupported=True).product, product).changes == ()
            imported += 1
    assert imported > 5


@pytest.mark.parametrize(("kind", "section"), [("dbt-source", "sources"), ("dbt-model", "models")])
def test_export_to_dbt(dataraft, deliver, kind, section):
    answer = dataraft(f"contract export --format {kind}")
    assert (answer.code, section in yaml.safe_load(answer.out), "not_null" in answer.out) == (0, True, True)


def test_diff_reaches_through_dbt(dataraft, deliver):
    binding = "dbt: {project: analytics, database: analytics.duckdb, sources: {raw.sales: sales}}"
    edit(("metrics:", f"  totals: {{source: {{dbt_model: totals}}}}\n{binding}\nmetrics:"))
    edit(("metrics:", "metrics:\n  days: {expression: count(*), product: totals}"))
    shutil.copy("dataraft.yaml", "old.yaml")
    edit(("day: date,", "day: date, gate: {type: string, required: false},"))
    assert "totals" not in dataraft("contract diff sales --against old.yaml").out
    edit(("note: {", "remark: {"))
    shown = dataraft("contract diff sales --against old.yaml").words
    assert "product totals is built by dbt, which reads raw.sales metric days is measured on totals" in shown


def test_a_run_that_no_retry_can_finish_suggests_none(dataraft, deliver):
    deliver(1, 1), dataraft("run -d 2026-05-01")
    edit(("min: 0", "min: 1"))
    answer = dataraft("run -d 2026-05-01")
    assert (answer.code, "new version" in answer.words, "retry" in answer.words) == (1, True, False)
    assert dataraft("status -d 2026-05-01").actions == ["run sales --date 2026-05-01"]
