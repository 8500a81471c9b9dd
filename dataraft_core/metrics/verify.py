"""Checking a frozen report against the lake that holds it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from dataraft_core.display.printed import Printed
from dataraft_core.display.text import SHOWN_ROWS, counted, grid, plain
from dataraft_core.errors import explain
from dataraft_core.lake.lake import Lake
from dataraft_core.metrics import record
from dataraft_core.metrics.measure import measure_again
from dataraft_core.metrics.measurement import Measurement


@dataclass(frozen=True)
class Figure:
    """One measurement of a report, checked. None stands for what could not be computed.

    Attributes:
        frozen: As the report has it.
        recomputed: As its release gives it now.
        current: The same question, put to the product's current release. It has no bearing on `ok`.
    """

    frozen: Measurement
    recomputed: Measurement | None
    current: Measurement | None

    @property
    def matches(self) -> bool:
        """Whether the figure came out as it was frozen."""
        return self.recomputed is not None and self.frozen.agrees_with(self.recomputed)

    def rows(self) -> list[dict[str, Any]]:
        """Return the three figures of the whole or, if it has groups, of each in which they differ."""
        frozen, each = self.frozen, {"frozen": self.frozen, "recomputed": self.recomputed, "current": self.current}
        groups: Any = [()]
        if frozen.selection.by:
            groups = {group: None for other in each.values() if other for group in frozen.differences(other)}
        figures = {name: one.figures if one else {} for name, one in each.items()}
        return [
            {"group": frozen.group_label(group), **{name: found.get(group) for name, found in figures.items()}}
            for group in groups
        ]


@dataclass(repr=False)
class ReportVerification(Printed):
    """What `verify_report` found. It prints as a table.

    Attributes:
        name: The report's name.
        files: How many files were checked.
        findings: A sentence for each difference.
        figures: Each figure, as frozen and as recomputed.
    """

    name: str
    files: int = 0
    findings: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether nothing differs."""
        return not self.findings

    def __rich__(self) -> RenderableType:
        verdict = ("verified", "green") if self.ok else ("does not verify", "red")
        title = Text.assemble(
            (f"Report {self.name}", "bold"), ": ", verdict, f", {counted(self.files, 'file')} checked"
        )
        parts: list[RenderableType] = [title]
        rows = []
        for each in self.figures:
            summaries = [one.summary if one else "-" for one in (each.frozen, each.recomputed, each.current)]
            rows.append([each.frozen.title, *summaries])
            differing = each.rows() if each.frozen.selection.by else []
            for group, *values in (row.values() for row in differing[: 2 * SHOWN_ROWS]):
                rows.append([f"  {group}", *("-" if value is None else f"{value:,}" for value in values)])
            if more := len(differing[2 * SHOWN_ROWS :]):
                rows.append([f"  and {more:,} more that differ", "", "", ""])
        if rows:
            parts.append(grid(["figure", "frozen", "recomputed", "current data"], rows))
        parts += [plain(f"When it was frozen: {each.frozen.gaps}") for each in self.figures if each.frozen.gaps]
        return Group(*parts, *(plain(f"- {finding}") for finding in self.findings))


def verify_report(lake: Lake, name: str) -> ReportVerification:
    """Check a report's digests and recompute each figure. Nothing is written.

    Args:
        lake: The lake, or a copy of it.
        name: The report's name.

    Returns:
        What differs. Damage is a finding, not an exception.

    Raises:
        MetricError: There is no such report.
    """
    record.require_report(lake, name)
    outcome = ReportVerification(name)
    with _noting(outcome, "The report cannot be read"):
        stored = record.load(lake, name)
        if stored["sha256"] != record.seal(stored) or stored["name"] != name:
            outcome.findings.append("The report's file has been edited since it was frozen.")
        for entry in stored["releases"]:
            figures = [each for each in stored["measurements"] if record.place_of(entry) in record.places_of(each)]
            with _noting(outcome, f"Release {entry['release']} of {entry['product']} cannot be checked"):
                _verify_release(lake, entry, figures, stored["format"], outcome)
        covered = set(map(record.place_of, stored["releases"]))
        if not all(covered.issuperset(record.places_of(each)) for each in stored["measurements"]):
            outcome.findings.append("The report has a figure whose release it does not list.")
    return outcome


def _verify_release(
    lake: Lake, entry: Mapping[str, Any], figures: list[Mapping[str, Any]], version: int, outcome: ReportVerification
) -> None:
    release = record.release_of(lake, entry)
    outcome.files += len(entry["files"])
    outcome.findings += release.damage(entry["files"])
    measurements = [record.restored(lake, figure) for figure in figures]
    if record.account(release, measurements, version) != entry:
        outcome.findings.append(
            f"The lake's log gives release {release.id} of {release.product} other files, checks or waivers."
        )
    for frozen in (each for each in measurements if each.release == release):
        recomputed = current = None
        with _noting(outcome, f"{frozen.title} cannot be recomputed"):
            recomputed = measure_again(frozen, frozen.releases)
        with contextlib.suppress(Exception):
            latest = record.current_for(frozen)
            current = recomputed if latest == frozen.releases else measure_again(frozen, latest)
        outcome.figures.append(Figure(frozen, recomputed, current))
        if recomputed and not frozen.agrees_with(recomputed):
            outcome.findings.append(_difference(frozen, recomputed))


def _difference(frozen: Measurement, recomputed: Measurement) -> str:
    if why := record.why_amended(frozen):
        return why
    if frozen.missing != recomputed.missing:
        return f"{frozen.title} was frozen with other missing dates than its release has."
    if frozen.selection.by:
        return f"{frozen.title} now has other groups or figures than those frozen."
    was, now = (f"{each.summary} from {counted(each.rows, 'row')}" for each in (frozen, recomputed))
    return f"{frozen.title} was frozen as {was}, but its release gives {now}."


@contextlib.contextmanager
def _noting(outcome: ReportVerification, what: str) -> Iterator[None]:
    """Note any exception as a finding, since damage can make any library raise anything."""
    try:
        yield
    except Exception as error:
        outcome.findings.append(f"{what}: {explain(error)}")
