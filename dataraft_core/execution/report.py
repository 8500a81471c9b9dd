"""A run as a report for people. Unlike messages and evidence, it shows cell values."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from dataraft_core.commit.receipts import Receipt
from dataraft_core.definition.address import scrub
from dataraft_core.definition.check import Check
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.definition.slice import absent_by_product
from dataraft_core.display.text import SHOWN_ROWS, cell, counted, grid, line, standing, status_text
from dataraft_core.execution.run_state import RunState
from dataraft_core.gate.findings import Findings
from dataraft_core.prepare.window import window_of

Reword = Callable[[str], str]
"""Applied to messages and addresses, never to cell values."""


def renderable(run: RunState, reword: Reword = str) -> RenderableType:
    return Group(*_sections(run, reword))


def _sections(run: RunState, reword: Reword) -> Iterator[RenderableType]:
    yield Text.assemble((run.title, "bold"), ": ", status_text(run.status), *(f", {fact}" for fact in _headline(run)))
    yield from verdicts(run, reword)
    if run.findings:
        footer = [skipped for skipped in run.findings.read.origin.skipped if skipped.why == "footer"]
        for skipped in footer[:3]:
            yield line(f"Line {skipped.line} is skipped as the footer: {cell(skipped.text.strip())}")
    if run.findings and run.findings.rejected:
        yield from _failing_rows(run.definition, run.findings, reword)
    if run.ports:
        yield grid(["port", "status", "SLA", "where"], [_port(receipt, reword) for receipt in run.ports.values()])
    if run.release:
        yield line(f"Release {run.release.id}: {counted(run.release.rows, 'row')} in all")
    if kept := _days_left_alone(run):
        yield line(f"It leaves alone {counted(kept, 'day')} that a later business date has covered.")
    for product, absent in absent_by_product(run.gaps).items():
        yield line(f"It is partial: {product} has not published {absent}.")
    for upstream in run.upstream.values():
        for receipt in upstream.ports.values():
            if upstream.status == "cached" and receipt.message:
                yield line(f"{upstream.product} was read as it is released, since {receipt.message}.")
    for name, error in run.rule_errors.items():
        yield raised(name, error, reword)
    if run.failure and not (run.status == "blocked" and run.checks):
        yield line(reword(str(run.failure)))
    if run.error is not run.failure and str(run.error) not in str(run.failure):
        yield line(reword(scrub(f"Cause: {type(run.error).__name__}: {run.error}")))
    if run.reject_file:
        yield line(f"Rejected rows: {reword(run.reject_file)}")
    if run.report_file:
        yield line(f"Report for the sender: {reword(run.report_file)}")


def verdicts(run: RunState, reword: Reword) -> Iterator[RenderableType]:
    """Yield the checks that did not simply pass, and what those that failed the whole table compared."""
    if notable := [check for check in run.checks.values() if check.status != "passed" or check.failed]:
        yield grid(["check", "status", "rows", "expected"], [_check(check, reword) for check in notable])
    if sides := [[name, side, cell(value)] for name, found in run.compared.items() for side, value in found.items()]:
        yield grid(["check", "compared", "found"], sides)


def raised(name: str, error: Exception, reword: Reword) -> RenderableType:
    """Return the line that tells what a rule raised."""
    return line(reword(scrub(f"{name} raised {type(error).__name__}: {error}")))


def _days_left_alone(run: RunState) -> int:
    period = run.definition.period
    if not (period and period.restated and run.release and run.release.run_id == run.run_id):
        return 0
    replaced = {part.period for part in run.release.record.slices}
    return sum(period.is_open(day) and day not in replaced for day in window_of(run.plan, run.record))


def _headline(run: RunState) -> Iterator[str]:
    statuses = [check.status for check in run.checks.values()]
    written = sum(receipt.finished for receipt in run.ports.values())
    if written < len(run.ports):
        yield f"{counted(run.rows, 'row')} passed the gate, {written} of {len(run.ports)} ports written"
    elif run.status == "blocked" and statuses:
        yield f"{counted(run.rows_read, 'row')} read"
        if run.findings and (rows := run.findings.rejected) and (checks := statuses.count("failed")):
            broken = counted(checks, "check")
            yield f"1 row breaks {broken}" if rows == 1 else f"{rows:,} rows break {broken}"
        yield "nothing written"
    elif statuses:
        if run.changes:
            yield str(run.changes)
        elif run.rows_set_aside > 0:
            yield f"{counted(run.rows, 'row')} ({run.rows_set_aside:,} set aside)"
        else:
            yield counted(run.rows, "row")
        if run.rows_replaced and not run.changes and run.status != "cached":
            yield f"in place of {run.rows_replaced:,}"
        yield f"{statuses.count('passed')} of {len(statuses)} checks passed"
        if run.definition.contract is None:
            yield "no contract"
        if run.status == "completed" and run.plan.ports:
            yield "nothing written"
    elif run.delivery and (tested := run.record.tested_input):
        yield counted(run.rows, "row")
        yield f"{len(tested['tests'])} of {len(tested['tests']) + len(tested['warnings'])} dbt tests passed"
    elif run.delivery:
        yield f"{counted(run.rows, 'row')}, unvalidated"


def _check(check: Check, reword: Reword) -> list[Any]:
    count = f"{check.failed:,} of {check.total:,}" if check.total > 1 else ""
    return [check.name, status_text(check.status), count, reword(check.message)]


def _port(receipt: Receipt, reword: Reword) -> list[Any]:
    sla = standing(receipt.sla) if receipt.sla else ""
    return [receipt.port, status_text(receipt.status), sla, reword(receipt.address or "")]


def _failing_rows(product: Product, findings: Findings, reword: Reword) -> Iterator[RenderableType]:
    sample = findings.failing_rows(limit=SHOWN_ROWS).to_pylist()[:SHOWN_ROWS]
    several_files = len({row.get("_file") for row in sample}) > 1
    lines = []
    for row in sample:
        where = f"row {row['_row']}" if row["_row"] else "an earlier row"
        if row.get("_line"):
            where = f"{reword(row['_file'])} line {row['_line']}" if several_files else f"line {row['_line']}"
        lines += [[where, check, _cells(product, check, row)] for check in row["_checks"]]
    if not several_files and sample[0].get("_file"):
        yield line(f"In {reword(sample[0]['_file'])}:")
    yield grid(["where", "check", "found"], lines)
    if (more := findings.rejected - len(sample)) > 0:
        yield Text(f"  and {more:,} more rows")


def _cells(product: Product, check: str, row: dict[str, Any]) -> str:
    """Show those of a row's cells that a check is about."""
    if check == "schema":
        return repr(row["_text"][:200])
    rule, columns = product.rules.get(check), [name for name in row if not name.startswith("_")]
    if isinstance(rule, Reference):
        columns = list(rule.columns)
    elif isinstance(rule, Rule) and rule.sql:
        columns = rule.sql.columns(columns)
    elif check == "unique_key" and product.contract:
        columns = list(product.contract.key)
        if product.changes:
            columns = list(dict.fromkeys([*columns, *product.changes.order]))
    elif check == "partition" and product.each:
        columns = list(dict.fromkeys([str(product.partition_column), product.each.column]))
    elif not rule:
        columns = [check.partition(":")[2] or str(product.partition_column)]
    return ", ".join(f"{name}={cell(row[name])}" for name in columns[:6])
