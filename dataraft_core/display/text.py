"""The pieces of every report: statuses in colour, plain tables, times and cell values."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from rich.table import Table
from rich.text import Text

# The command imports this module before it knows whether it was only asked for help, so nothing heavy is imported.
if TYPE_CHECKING:
    from dataraft_core.definition.sla import SlaVerdict

SHOWN_ROWS = 10
_STYLES = {
    "green": ("passed", "published", "completed", "cached", "met", "compatible", "added"),
    "yellow": (
        "warning",
        "waived",
        "skipped",
        "pending",
        "superseded",
        "late",
        "unvalidated",
        "changed",
        "stale",
        "waiver",
        "rollback",
    ),
    "red": ("failed", "error", "blocked", "missing", "unknown", "partial", "breaking", "removed", "behind"),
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
    if not verdict.delivered_at or verdict.status != "late":
        return text
    hours = (verdict.delivered_at - verdict.deadline).total_seconds() / 3600
    if hours < 3:
        return text.append(f" by {max(hours * 60, 1):,.0f} min")
    if hours < 48:
        return text.append(f" by {hours:,.0f} h")
    return text.append(f" by {hours / 24:,.0f} days")


def cell(value: Any) -> str:
    """A value, with text in quotes so that spaces and the word null can be told apart."""
    if value is None:
        return "null"
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def counted(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def waiver_line(waiver: Mapping[str, Any]) -> str:
    """Tell of a waiver that names its delivery."""
    delivery = " ".join(filter(None, map(waiver.get, ("product", "business_date", "partition"))))
    return f"Waived in {delivery} by {waiver['by']}: {', '.join(waiver['checks'])} ({waiver['reason']})"


def changed_rows(
    rows: Sequence[Mapping[str, Any]], only_changed: Collection[str] = ()
) -> tuple[list[str], list[list[Any]]]:
    """Return the headers and the cells of a diff's sample. With `only_changed`, a key, it leaves out what stayed."""
    names = [name for name in (rows[0] if rows else ()) if name != "_change"]
    if only_changed and all(row["_change"] == "changed" for row in rows):
        names = [name for name in names if name in only_changed or any(type(row[name]) is tuple for row in rows)]

    def shown(value: Any) -> str:
        return " → ".join(map(cell, value)) if type(value) is tuple else cell(value)

    return ["row", *names], [[row["_change"], *(shown(row[name]) for name in names)] for row in rows]
