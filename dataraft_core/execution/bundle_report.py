"""A run of a bundle as a report for people: each member's own, and then the bundle's."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from dataraft_core.display.text import line, status_text
from dataraft_core.execution import report
from dataraft_core.execution.report import Reword
from dataraft_core.execution.run_state import BundleState


def renderable(run: BundleState, reword: Reword = str) -> RenderableType:
    return Group(*_sections(run, reword))


def _sections(run: BundleState, reword: Reword) -> Iterator[RenderableType]:
    for member in run.members.values():
        yield report.renderable(member, reword)
        yield ""
    statuses = Counter(member.status.replace("completed", "passed") for member in run.members.values())
    facts = [f"{count} of {len(run.members)} members {status}" for status, count in statuses.items()]
    if run.checks:
        passed = sum(check.status == "passed" for check in run.checks.values())
        facts.append(f"{passed} of its own {len(run.checks)} checks passed")
    if run.release is None and not run.unfinished:
        facts.append("nothing written")
    yield Text.assemble((run.title, "bold"), ": ", status_text(run.status), *(f", {fact}" for fact in facts))
    yield from report.verdicts(run, reword)
    if run.release is not None:
        yield line(f"Release {run.release.id}")
    for name, error in (run.findings.errors if run.findings else {}).items():
        yield report.raised(name, error, reword)
    if run.failure and run.status != "blocked" and all(member.ok for member in run.members.values()):
        yield line(reword(str(run.failure)))
    if run.report_file:
        yield line(f"Report for the sender: {reword(run.report_file)}")
