"""A result as a report for people. Unlike messages and evidence, it shows cell values."""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

# The command imports this module before it knows whether it was only asked for help, so nothing heavy is imported.
if TYPE_CHECKING:
    from dataraft_core.definition.sla import SlaVerdict
    from dataraft_core.execution.result import Receipt, Result

SHOWN_ROWS = 10
Reword = Callable[[str], str]
"""Applied to messages and addresses, never to cell values."""
_STYLES = {
    "green": ("passed", "published", "completed", "cached", "met", "compatible", "added"),
    "yellow": ("warning", "waived", "skipped", "pending", "superseded", "late", "unvalidated", "changed"),
    "red": ("failed", "error", "blocked", "missing", "unknown", "partial", "breaking", "removed"),
}


def status_text(status: str) -> Text:
    return Text(status, next((style for style, words in _STYLES.items() if status in words), ""))


def grid(headers: list[str], rows: list[list[Any]], right: Collection[str] = ()) -> Table:
    """A plain table, without its empty columns. Cells are text, never markup, with control characters as escapes."""
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    used = [index for index in range(len(headers)) if any(str(row[index]) for row in rows)]
    for header in (headers[index] for index in used):
        table.add_column(plain(header), overflow="fold", justify="right" if header in right else "left")
    for row in rows:
        table.add_row(*(row[index] if isinstance(row[index], Text) else plain(row[index]) for index in used))
    return table


def plain(value: Any) -> Text:
    return Text("".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in str(value)))


def line(value: Any) -> Text:
    """Never wrapped, so that a path or a command can be copied."""
    text = plain(value)
    text.no_wrap, text.overflow = True, "ignore"
    return text


def clock(moment: datetime, zone: str = "UTC") -> str:
    return f"{moment.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M %Z}"


def standing(verdict: "SlaVerdict") -> Text:
    text = status_text(verdict.status)
    if verdict.delivered_at and verdict.status == "late":
        minutes = (verdict.delivered_at - verdict.deadline).total_seconds() / 60
        amount, unit = (
            (minutes, "min") if minutes < 180 else (minutes / 60, "h") if minutes < 2880 else (minutes / 1440, "days")
        )
        text.append(f" by {max(amount, 1):,.0f} {unit}")
    return text


def cell(value: Any) -> str:
    """A value, with text in quotes so that spaces and the word null can be told apart."""
    text = "null" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def renderable(result: "Result", reword: Reword = str) -> RenderableType:
    return Group(*_sections(result, reword))


def _sections(result: "Result", reword: Reword) -> Iterator[RenderableType]:
    from dataraft_core.definition.address import scrub

    yield Text.assemble((result.title, "bold"), ": ", status_text(result.status), _headline(result))
    if notable := [check for check in result.checks.values() if check.status != "passed" or check.failed]:
        rows = [
            [c.name, status_text(c.status), f"{c.failed:,} of {c.total:,}" * (c.total > 1), reword(c.message)]
            for c in notable
        ]
        yield grid(["check", "status", "rows", "expected"], rows)
    if result.findings and result.findings.rejected:
        yield from _failing_rows(result, reword)
    if result.ports:
        yield grid(["port", "status", "SLA", "where"], [_port(receipt, reword) for receipt in result.ports.values()])
    if result.release:
        yield line(f"Release {result.release.id}: {result.release.rows:,} rows in all")
    for name, error in result.rule_errors.items():
        yield line(reword(scrub(f"{name} raised {type(error).__name__}: {error}")))
    if result.failure and not (result.status == "blocked" and result.checks):
        yield line(reword(str(result.failure)))
    if result.error is not result.failure and str(result.error) not in str(result.failure):
        yield line(reword(scrub(f"Cause: {type(result.error).__name__}: {result.error}")))
    if result.reject_file:
        yield line(f"Rejected rows: {reword(result.reject_file)}")


def _headline(result: "Result") -> str:
    if result.ports and (written := sum(receipt.finished for receipt in result.ports.values())) < len(result.ports):
        return f", {result.rows:,} rows passed the gate, {written} of {len(result.ports)} ports written"
    if not result.checks:
        return f", {result.rows:,} rows, unvalidated" if result.delivery else ""
    broken = sum(check.status == "failed" for check in result.checks.values())
    rejected = result.findings.rejected if result.findings else 0
    if result.status == "blocked":
        cause = f"{rejected:,} {'row breaks' if rejected == 1 else 'rows break'} {broken} check{'s' * (broken != 1)}, "
        return f", {result.rows_read:,} rows read, {cause * bool(rejected and broken)}nothing written"
    passed = sum(check.status == "passed" for check in result.checks.values())
    aside = f" ({result.rows_read - result.rows:,} set aside)" * (result.rows_read > result.rows)
    unwritten = ", nothing written" * (result.status == "completed" and bool(result.definition.outputs))
    unvalidated = ", no contract" * (result.definition.contract is None)
    return f", {result.rows:,} rows{aside}, {passed} of {len(result.checks)} checks passed{unvalidated}{unwritten}"


def _failing_rows(result: "Result", reword: Reword) -> Iterator[RenderableType]:
    assert result.findings
    sample = result.findings.failing_rows(limit=SHOWN_ROWS).to_pylist()[:SHOWN_ROWS]
    several = len({row.get("_file") for row in sample}) > 1
    rows = [
        [
            f"{reword(str(row.get('_file')))} " * several + f"line {row['_line']}"
            if row.get("_line")
            else f"row {row['_row']}",
            check,
            _cells(result, check, row),
        ]
        for row in sample
        for check in row["_checks"]
    ]
    if not several and sample[0].get("_file"):
        yield line(f"In {reword(sample[0]['_file'])}:")
    yield grid(["where", "check", "found"], rows)
    if (more := result.findings.rejected - len(sample)) > 0:
        yield Text(f"  and {more:,} more rows")


def _cells(result: "Result", check: str, row: dict[str, Any]) -> str:
    product, columns = result.definition, [name for name in row if not name.startswith("_")]
    if check == "schema":
        return repr(row["_text"][:200])
    if reference := product.references.get(check):
        columns = list(reference.columns)
    elif rule := product.rules.get(check):
        columns = sql.columns(columns) if (sql := getattr(rule, "sql", None)) else columns
    elif check == "unique_key" and product.contract:
        columns = list(product.contract.key)
    else:
        columns = [check.partition(":")[2] or str(product.partition_column)]
    return ", ".join(f"{name}={cell(row[name])}" for name in columns[:6])


def _port(receipt: "Receipt", reword: Reword) -> list[Any]:
    sla = standing(receipt.sla) if receipt.sla else ""
    return [receipt.port, status_text(receipt.status), sla, reword(receipt.address or "")]
