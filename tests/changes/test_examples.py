import runpy
import subprocess
from datetime import UTC, datetime

import dagster as dg
from dagster_support import QUIET, colours, metadata
from support import ROOT, program

import dataraft_core as dr
from examples.changes import api_pull


def test_the_api_is_paged_through_from_the_cursor(capsys):
    api_pull.main()
    assert [line.rpartition(",")[0] for line in capsys.readouterr().out.splitlines() if line.startswith("tickets")] == [
        "tickets: published, 250 inserted",
        "tickets: published, 1 inserted, 1 updated, 1 deleted",
        "tickets: cached, no changes",
    ]


def test_postgresql_is_pulled_on_a_schedule_and_read_in_full_at_night(postgres, monkeypatch):
    script = ROOT / "examples/changes/shop.sql"
    subprocess.run([program("psql"), postgres.url, "-v", "ON_ERROR_STOP=1", "-qf", script], check=True)
    monkeypatch.setenv("SHOP_DATABASE", postgres.url)
    defs, instance = runpy.run_module("examples.changes.database_pull")["defs"], dg.DagsterInstance.ephemeral()

    def tick(name):
        repository = defs.get_repository_def()
        schedule = repository.get_schedule_def(name)
        with dg.build_schedule_context(instance, datetime.now(UTC), defs.resources, repository) as context:
            [request] = schedule.evaluate_tick(context).run_requests
        run = repository.get_job(schedule.job_name).execute_in_process(QUIET, instance, tags=request.tags)
        assert set(colours(run).values()) == {"green"}
        shown = metadata(run, "orders_warehouse")
        return [shown[name] for name in ("rows_read", "rows_updated", "rows_deleted", "dagster/row_count")]

    assert tick("orders_schedule") == [1000, 0, 0, 1000]
    postgres.sql("UPDATE orders SET status = 'paid' WHERE id = 500", "DELETE FROM orders WHERE id = 600")
    assert tick("orders_schedule") == [2, 1, 0, 1000]
    assert tick("orders_schedule") == [1, 0, 0, 1000]
    assert tick("orders_full_read") == [999, 0, 1, 999]
    assert dr.check(dr.Product("p", dr.Database("duckdb:///warehouse.duckdb", "orders"))).rows == 999
