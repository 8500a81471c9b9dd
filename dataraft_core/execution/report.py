"""A result as a report for people. Unlike messages and evidence, it shows cell values."""

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from dataraft_core.definition.rule import Reference

if TYPE_CHECKING:
    from dataraft_core.execution.result import Receipt, Result

SHOWN_ROWS = 10
_STYLES = {
    "green": ("passed", "published", "completed", "cached", "met"),
    "yellow": ("warning", "waived", "skipped", "pending", "superseded", "late", "unvalidated"),
    "red": ("failed", "error", "blocked", "missing", "unknown"),
}


def status_text(status: str) -> Text:
    return Text(status, next((style for style, words in _STYLES.items() if status in words), ""))


def grid(headers: list[str], rows: list[list[Any]]) -> Table:
    """A plain table. Cells are text, never markup, and control characters are shown as escapes."""
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return table


def plain(value: Any) -> Text:
    return Text("".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in str(value)))


def renderable(result: "Result") -> RenderableType:
    return Group(*_sections(result))


def as_text(result: "Result") -> str:
    return "\n".join(line.rstrip() for line in _printed(result).export_text().splitlines())


def as_html(result: "Result") -> str:
    page = '<pre style="font-family:monospace;line-height:1.3">{code}</pre>'
    return _printed(result).export_html(inline_styles=True, code_format=page)


def _printed(result: "Result") -> Console:
    console = Console(file=io.StringIO(), record=True, width=120, force_jupyter=False)
    console.print(renderable(result), crop=False)
    return console


def _sections(result: "Result") -> Iterator[RenderableType]:
    yield Text.assemble((result.title, "bold"), ": ", status_text(result.status), _headline(result))
    if notable := [check for check in result.checks.values() if check.status != "passed" or check.failed]:
        rows = [
            [c.name, status_text(c.status), f"{c.failed:,} of {c.total:,}" * (c.total > 1), c.message] for c in notable
        ]
        yield grid(["check", "status", "rows", "expected"], rows)
    if result.findings and result.findings.rejected:
        yield from _failing_rows(result)
    if result.ports:
        yield grid(["port", "status", "SLA", "where"], [_port(receipt) for receipt in result.ports.values()])
    for name, error in result.rule_errors.items():
        yield _line(f"{name} raised {type(error).__name__}: {error}")
    if result.failure and not (result.status == "blocked" and result.checks):
        yield _line(result.failure)
    if result.error is not result.failure and str(result.error) not in str(result.failure):
        yield _line(f"Cause: {type(result.error).__name__}: {result.error}")
    if result.reject_file:
        yield _line(f"Rejected rows: {result.reject_file}")
    if result.release:
        yield _line(f"Release {result.release.id}: {result.release.rows:,} rows in all")


def _line(value: Any) -> Text:
    """Never wrapped, so that a path or a command can be copied."""
    text = plain(value)
    text.no_wrap, text.overflow = True, "ignore"
    return text


def _headline(result: "Result") -> str:
    if not result.checks:
        return f", {result.rows:,} rows, unvalidated" if result.delivery else ""
    broken = sum(check.status == "failed" for check in result.checks.values())
    rejected = result.findings.rejected if result.findings else 0
    if result.status == "blocked":
        cause = f"{rejected:,} {'row breaks' if rejected == 1 else 'rows break'} {broken} check{'s' * (broken != 1)}, "
        return f", {result.rows_read:,} rows read, {cause * bool(rejected and broken)}nothing written"
    passed = sum(check.status == "passed" for check in result.checks.values())
    aside = f" ({result.rows_read - result.rows:,} set aside)" * (result.rows_read > result.rows)
    unvalidated = ", no contract" * (result.definition.contract is None)
    return f", {result.rows:,} rows{aside}, {passed} of {len(result.checks)} checks passed{unvalidated}"


def _failing_rows(result: "Result") -> Iterator[RenderableType]:
    assert result.findings
    sample = result.findings.failing_rows(limit=SHOWN_ROWS).to_pylist()[:SHOWN_ROWS]
    several = len({row.get("_file") for row in sample}) > 1
    rows = [
        [
            f"{row['_file']} " * several + f"line {row['_line']}" if row.get("_line") else f"row {row['_row']}",
            check,
            _cells(result, check, row),
        ]
        for row in sample
        for check in row["_checks"]
    ]
    if not several and sample[0].get("_file"):
        yield _line(f"In {sample[0]['_file']}:")
    yield grid(["where", "check", "found"], rows)
    if (more := result.findings.rejected - len(sample)) > 0:
        yield Text(f"  and {more:,} more rows")


def _cells(result: "Result", check: str, row: dict[str, Any]) -> str:
    product, columns = result.definition, [name for name in row if not name.startswith("_")]
    if check == "schema":
        return repr(row["_text"][:200])
    if rule := product.rules.get(check):
        columns = (
            list(rule.columns) if isinstance(rule, Reference) else rule.sql.columns(columns) if rule.sql else columns
        )
    elif check == "unique_key" and product.contract:
        columns = list(product.contract.key)
    else:
        columns = [check.partition(":")[2] or str(product.partition_column)]
    values = {
        name: "null" if row[name] is None else repr(row[name]) if isinstance(row[name], str) else row[name]
        for name in columns[:6]
    }
    return ", ".join(f"{name}={str(value)[:60]}" for name, value in values.items())


def _port(receipt: "Receipt") -> list[Any]:
    standing = status_text(receipt.sla.status) if receipt.sla else Text()
    if receipt.sla and receipt.sla.delivered_at and receipt.sla.status == "late":
        minutes = (receipt.sla.delivered_at - receipt.sla.deadline).total_seconds() / 60
        standing.append(f" by {minutes:.0f} min" if minutes < 2880 else f" by {minutes / 1440:,.0f} days")
    return [receipt.port, status_text(receipt.status), standing, receipt.address or ""]
