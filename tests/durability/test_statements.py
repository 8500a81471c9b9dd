"""A run is stopped after each statement of each database port: by Ctrl-C, which unwinds, and by a kill."""

import contextlib
import itertools
import signal

import pytest
from adapters.dlt import fake_snowflake
from durability import children
from durability.children import held, survives
from support import file, slow

import dataraft_core as dr

CONTRACT = dr.Contract({"week": "int64", "id": "int64"}, key="id")


def ends_despite_ctrl_c(product, step, kinds):
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        pressed = []

        def press():
            pressed.append(step)
            signal.raise_signal(signal.SIGINT)

        children.after_step(step, kinds, press, patch.setattr)
        dr.run(product)
        assert not pressed
        return True
    return False


def stop_each_delivery_one_statement_later(port, ends, opened=contextlib.nullcontext):
    """`ends(product, step)` runs it, and says whether it had fewer steps. Returns how many it had."""
    product = dr.Product("p", "in.csv", contract=CONTRACT, outputs=port)
    file("in.csv", "week,id", "0,0", "0,1")
    with opened():
        dr.run(product)
    before, outcomes = [(0, 0), (0, 1)], set()
    for step in itertools.count():
        new = [(step + 1, 1 if port.mode == "upsert" else -step - 1), (step + 1, step + 2)]
        kept = [row for row in before if row[1] not in (id for _, id in new)]
        after = sorted(new if port.mode == "replace" else kept + new)
        file("in.csv", "week,id", *(f"{week},{id}" for week, id in new))
        if ends(product, step):
            break
        with opened():
            found = held(port)
            assert found in (before, after)
            outcomes.add(found == after)
            if unfinished := dr.unfinished_runs(product):
                dr.retry_ports(product, unfinished[0]["run_id"])
            elif found == before:
                dr.run(product)
            assert (held(port), dr.unfinished_runs(product)) == (after, [])
        before = after
    assert outcomes == {False, True}
    return step


def sweep(port, way, kinds, processes):
    def ends(product, step):
        if way == "ctrl-c":
            return ends_despite_ctrl_c(product, step, kinds)
        return survives(processes, children.run, product, step, kinds)

    return stop_each_delivery_one_statement_later(port, ends)


@pytest.mark.parametrize("way", ["ctrl-c", slow("kill")])
@pytest.mark.parametrize("mode", [slow("replace"), "append", slow("upsert")])
@pytest.mark.parametrize("db", ["sqlite", slow("duck"), slow("postgres")], indirect=True)
def test_a_database_has_the_old_rows_or_the_new_and_a_retry_adds_none_twice(db, mode, way, processes):
    assert sweep(db(mode=mode), way, children.database_statements, processes) >= 10


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["replace", "append"])
def test_and_so_has_a_warehouse_after_ctrl_c(dlt_port, mode):
    assert sweep(dlt_port(mode=mode), "ctrl-c", children.dlt_statements, None) >= 8


@pytest.mark.slow
@pytest.mark.parametrize("dlt_port", ["duckdb", "postgres", "mariadb"], indirect=True)
def test_and_after_a_kill(dlt_port, processes):
    assert sweep(dlt_port(mode="upsert"), "kill", children.dlt_statements, processes) >= 8


@pytest.mark.slow
def test_and_after_a_kill_on_snowflake(processes):
    def ends(product, step):
        return survives(processes, children.run_on_fakesnow, product, step, children.dlt_statements)

    port = dr.Dlt(fake_snowflake.destination(), dataset="RAW", table="copy", mode="upsert")
    assert stop_each_delivery_one_statement_later(port, ends, children.on_fakesnow) >= 8
