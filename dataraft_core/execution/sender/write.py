"""Putting a sender's report together, and writing it."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from dataraft_core.definition.product import Product
from dataraft_core.display.pages import render
from dataraft_core.display.sender_report import EXAMPLES, Problem, SenderReport, SenderTable
from dataraft_core.display.text import clock, counted
from dataraft_core.display.workbook import is_report, write_report_workbook
from dataraft_core.errors import DefinitionError
from dataraft_core.execution.run_state import BundleState, RunState
from dataraft_core.execution.sender.causes import Cause, Causes, file_of, plain_words
from dataraft_core.execution.sender.memory import problems_before, remember
from dataraft_core.execution.sender.rows import SenderRows, file_title
from dataraft_core.storage.folder import Folder

ENDINGS = (".html", ".xlsx")
_FOLDERS = re.compile(r"(?<![\w%])(?:\w+://|\.{0,2}/)(?:[^/\s]+/)+")
_SAVE_AS_UTF8 = "is not saved as UTF-8. Open it, choose Save As, and pick the type “CSV UTF-8”."


def check_report_name(name: str) -> None:
    if not name.lower().endswith(ENDINGS):
        raise DefinitionError(f"A report is a page or a workbook, so {name} must end in .html or .xlsx.")


def write_report(run: RunState, folder: Folder, name: str, causes: Sequence[Cause] | None = None) -> str:
    """Write the report and, if it cannot show all rows, the list of them beside it. Returns the report's address."""
    check_report_name(name)
    _refuse_to_lose(run, folder, name)
    stem, table = PurePosixPath(name).stem, None
    if isinstance(run, BundleState):
        report = _of_bundle(run, folder, stem)
    else:
        report, table = _of_product(run, folder, stem, causes)
    with folder.writing(name) as path:
        if name.lower().endswith(".xlsx"):
            write_report_workbook(path, report, table and table())
        else:
            path.write_text(render("report.html", report=report), encoding="utf-8", errors="replace")
    return folder.uri(name)


def _of_product(
    run: RunState, folder: Folder, stem: str, causes: Sequence[Cause] | None = None, bundle: BundleState | None = None
) -> tuple[SenderReport, Callable[[], SenderTable | None] | None]:
    """Return a product's report and what gives its table. If it cannot show all rows, their list is written."""
    run = _where_it_stopped(run)
    found = Causes(run, bundle)
    causes = found.all() if causes is None else causes
    rows = SenderRows(found) if run.findings and found.rows_are_the_senders else None
    report = _report(run, causes, rows)
    if rows and any(len(cause.positions) + len(cause.flaws) > EXAMPLES for cause in causes):
        with folder.writing(f"{stem}.rows.csv") as path:
            rows.write_list(causes, path)
        report = replace(report, rows_file=f"{stem}.rows.csv")
    return report, functools.partial(rows.table, causes) if rows else None


def _of_bundle(run: BundleState, folder: Folder, stem: str) -> SenderReport:
    """Return one report with the problems of all members, each under its name, and then the bundle's own."""
    parts = {id: _of_product(member, folder, f"{stem}.{id}", bundle=run)[0] for id, member in run.members.items()}
    must_fix, noted, causes = list[Problem](), list[Problem](), Causes(run).all()
    for id, part in parts.items():
        member = run.members[id]
        if member.status == "missing" and (absent := _absent_file(member)):
            must_fix.append(Problem(f"{absent} has not been received", "Send it with the other files."))
        elif member.status in ("missing", "error") and not member.checks:
            what = "could not be read" if member.status == "error" else "has not been received"
            must_fix.append(Problem(f"{file_of(member) or id} {what}", part.summary))
        must_fix += (problem.of(file_of(member) or id) for problem in part.must_fix)
        noted += (problem.of(file_of(member) or id) for problem in part.noted)
    own = _report(run, [cause.as_consequence() for cause in causes] if must_fix else causes, None)
    must_fix += own.must_fix
    verdict, accepted, summary = _verdict(run, len(must_fix))
    facts = {name: fact for part in parts.values() for name, fact in part.facts.items()} | dict(own.facts)
    if files := [part.facts["File"] for part in parts.values() if "File" in part.facts]:
        facts["File"] = ", ".join(files)
    return replace(
        own,
        verdict=verdict,
        accepted=accepted,
        summary=summary,
        facts=facts,
        must_fix=must_fix,
        noted=[*noted, *own.noted],
        is_correction=False,
        fixed=[*(f"{id}: {sentence}" for id, part in parts.items() for sentence in part.fixed), *own.fixed],
        place="line" if all(part.place == "line" for part in parts.values()) else "row",
        several_files=any(part.several_files for part in parts.values()),
        rows_file=", ".join(filter(None, (part.rows_file for part in parts.values()))) or None,
    )


def store_report(run: RunState) -> str:
    """Write a blocked run's report beside its reject file, and remember its problems."""
    causes = Causes(run).all()
    remember(run, causes)
    return write_report(run, run.plan.workdir.prepared("rejects") / run.product, f"{run.run_id}.html", causes)


def _refuse_to_lose(run: RunState, folder: Folder, name: str) -> None:
    """Raise if the report would replace what was delivered, or any workbook but an earlier report."""
    if not name.lower().endswith(".xlsx") or not folder.file(name):
        return
    was_read = folder.uri(name) in [read.get("address") for read in run.inputs.values()]
    if was_read or not is_report(folder.read(name)):
        raise DefinitionError(f"The report would replace {name}, which holds data. Give it another name.")


def _where_it_stopped(run: RunState) -> RunState:
    """Follow a chain of single inputs to the product that was blocked. Any other may have another sender."""
    inputs = list(run.definition.inputs.values())
    if run.checks or len(inputs) != 1 or not isinstance(inputs[0], Product):
        return run
    before = run.upstream.get(inputs[0].id)
    return _where_it_stopped(before) if before and not before.ok else run


def _is_gone(key: str, run: RunState, causes: Sequence[Cause]) -> bool:
    """Return whether an earlier problem is shown to be gone. A check that could not see its cells shows nothing."""
    keys = {cause.key for cause in causes}
    if key in keys or keys & {"schema", "schema:header", "nonempty"}:
        return False
    kind, _, column = key.partition(":")
    if kind != "type" and any(other.startswith(f"type:{column}:") for other in keys):
        return False
    unrun = (name for name, check in run.checks.items() if check.status in ("skipped", "error"))
    return not any(f"{key}:".startswith(f"{name}:") for name in unrun)


def _report(run: RunState, causes: Sequence[Cause], rows: SenderRows | None) -> SenderReport:
    earlier = problems_before(run) if run.checks else None
    counts = {problem["key"]: problem["count"] for problem in earlier or ()}

    def problem(cause: Cause) -> Problem:
        examples = rows.examples(cause) if rows else []
        return Problem(
            cause.sentence,
            cause.advice,
            cause.count,
            examples,
            counts.get(cause.key),
            cause.technical,
            cause.names_file,
        )

    must_fix = [problem(cause) for cause in causes if cause.must_fix]
    fixed = [each["sentence"] for each in earlier or () if _is_gone(each["key"], run, causes)]
    origin = run.findings.read.origin if run.findings else None
    files = [file_title(blob.label, origin) for blob in origin.blobs] if origin else []
    has_lines = bool(origin and origin.locate)
    is_sheet = any(name.lower().endswith((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")) for name in files)
    verdict, accepted, summary = _verdict(run, len(must_fix))
    return SenderReport(
        title=run.title,
        verdict=verdict,
        accepted=accepted,
        summary=summary,
        facts=_facts(run, files),
        must_fix=must_fix,
        noted=[problem(cause) for cause in causes if not cause.must_fix],
        fixed=fixed,
        is_correction=earlier is not None,
        place="line" if has_lines and not is_sheet else "row",
        several_files=has_lines and (len(files) > 1 or any(name.lower().endswith(".zip") for name in files)),
    )


def _verdict(run: RunState, problems: int) -> tuple[str, bool, str]:
    """Return the verdict, whether it is good, and a sentence about it."""
    if run.status == "missing" and not problems and (absent := _absent_file(run)):
        return "Not received", False, f"We do not have {absent}."
    if run.status == "missing" and problems:
        return "Not complete", False, "Nothing of it has been published. Please send what is named below."
    if run.status == "missing":
        return "Not received", False, "We do not have this delivery, or something that it needs."
    if run.status in ("blocked", "error") and problems:
        return (
            "Not accepted",
            False,
            f"Nothing of it has been published. Please fix {counted(problems, 'problem')}, and send all of it again.",
        )
    if run.status == "blocked":
        return "Not accepted", False, "Nothing of it has been published, since it could not be checked."
    if run.status == "error" and not run.checks:
        reason = str(run.failure).partition("could not read its source: ")[2]
        for read in run.inputs.values():
            reason = reason.replace(f"{str(read.get('address')).rpartition('/')[0]}/", "")
        reason = plain_words(re.sub(r"is not utf-8 text\..*", _SAVE_AS_UTF8, reason))
        return "Not read", False, _FOLDERS.sub("", reason) or "It could not be processed. That may be on our side."
    rows = counted(run.rows, "row")
    if run.status in ("published", "cached"):
        return "Accepted", True, f"It has been published, with {rows}."
    if any(receipt.status == "published" for receipt in run.ports.values()):
        return "Accepted", True, f"It has {rows}, and is published in part. The rest is for us to finish."
    return "Passes the checks", True, f"It has {rows}, and nothing must be fixed. It has not been published yet."


def _absent_file(run: RunState) -> str | None:
    found = re.search(r"There is no file at (.*)\.$", str(run.failure).partition("\n")[0])
    return found[1].rpartition("/")[2] if found else None


def _facts(run: RunState, files: Sequence[str]) -> dict[str, str]:
    product, facts = run.definition, {}
    if day := run.business_date:
        promised = (run.plan.sla_of(port, run.partition) for port in run.plan.ports.values())
        slas = [sla for sla in promised if sla and sla.covers(day, product.dated_by)]
        if deadlines := [(sla.deadline(day, product.dated_by), sla.timezone) for sla in slas]:
            facts["Deadline"] = clock(*min(deadlines))
    if owner := product.owner or (product.contract and product.contract.owner):
        facts["Whom to ask"] = owner.removeprefix("team:")
    if files:
        facts["File"] = ", ".join(files[:5]) + (f" and {len(files) - 5:,} more" if len(files) > 5 else "")
    facts["Checked"] = clock(run.started_at) + (f", {run.rows_read:,} rows" if run.rows_read > 1 else "")
    return facts
