"""Verdicts as the fields that a check's result in a run, and its evaluation without one, have in common."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from dataraft_core import Check, Product, Result, SlaVerdict
from dataraft_core.api.orchestration import Slice, standing
from dataraft_dagster.specs.checks import SLA, CheckGroup

_SAMPLE_ROWS = 20
_ERROR, _WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN


def gate_outcome(
    group: CheckGroup, verdicts: Mapping[str, Check], result: Result | None = None, show_values: bool = False
) -> dict[str, Any]:
    """Only a check that ran and passed is green. One that was waived, skipped or only warns is amber."""
    checks = [verdicts.get(name) or Check(name, "skipped", message="did not run") for name in group.members]
    checks += [verdicts[name] for name in group.occasional if name in verdicts and verdicts[name].total <= 1]
    notable = [check for check in checks if check.status != "passed" or check.failed]
    worst = max(checks, key=lambda check: (check.blocks, check.status != "passed"))
    metadata: dict[str, Any] = {"status": worst.status}
    if len(checks) == 1:
        metadata |= {"failed": worst.failed, "total": worst.total}
    else:
        metadata |= {"checks": len(checks), **{check.name: check.failed for check in notable}}
    if result and result.reject_file and any(check.blocks or check.action == "quarantine" for check in notable):
        metadata["reject_file"] = dg.MetadataValue.path(result.reject_file)
    if show_values and result and (compared := result.compared.get(worst.name)):
        rows = [_as_text({"compared": side, "found": value}) for side, value in compared.items()]
        metadata["compared"] = dg.MetadataValue.table(rows)
    broken = [check.name for check in notable if check.failed]
    if show_values and result and result.findings and broken:
        sample = result.findings.failing_rows(broken[0], _SAMPLE_ROWS).to_pylist()
        if sample:
            metadata["failing_rows"] = dg.MetadataValue.table([_as_text(row) for row in sample])
    return {
        "check_name": group.name,
        "passed": all(check.status == "passed" for check in checks),
        "severity": _ERROR if worst.blocks else _WARN,
        "description": "\n\n".join(map(_sentence, notable[:20])) or None,
        "metadata": metadata,
    }


def is_too_early(product: Product, group: CheckGroup, verdicts: Mapping[str, Check]) -> bool:
    """Return whether it is a history rule that had too little to compare with. That is neither green nor amber."""
    check = verdicts.get(group.members[0]) if group.members and group.members[0] in product.history_rules else None
    return check is not None and check.status == "skipped" and "earlier deliveries" in check.message


def sla_outcome(product: Product, verdict: SlaVerdict) -> dict[str, Any]:
    metadata = {
        "status": verdict.status,
        "business_date": product.label(verdict.business_date),
        "deadline": verdict.deadline.isoformat(),
    }
    if verdict.partition:
        metadata["partition"] = verdict.partition
    named = Slice(verdict.business_date, verdict.partition).label(product.dated_by)
    due = f"{verdict.deadline:%Y-%m-%d %H:%M} UTC"
    if verdict.delivered_at:
        metadata["delivered_at"] = verdict.delivered_at.isoformat()
    return {
        "check_name": SLA,
        "passed": verdict.status in ("met", "not_due"),
        "severity": _ERROR if verdict.status == "missing" else _WARN,
        "description": f"{named}: {standing(verdict).plain}. Due at {due}.",
        "metadata": {name: dg.MetadataValue.text(value) for name, value in metadata.items()},
    }


def _as_text(row: Mapping[str, Any]) -> dg.TableRecord:
    return dg.TableRecord({name: None if cell is None else str(cell) for name, cell in row.items()})


def _sentence(check: Check) -> str:
    if check.total > 1:
        return f"{check.name} {check.status} ({check.failed:,} of {check.total:,} rows fail): {check.message}"
    return f"{check.name} {check.status}: {check.message}"
