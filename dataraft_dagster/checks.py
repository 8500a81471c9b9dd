"""A product's Dagster checks: a few for the contract, so that a wide table stays readable, and one for each rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from dataraft_core.definition.check import Check
from dataraft_core.definition.product import Product
from dataraft_core.definition.sla import SlaVerdict
from dataraft_core.errors import refuse
from dataraft_core.execution.report import standing
from dataraft_core.execution.result import Result
from dataraft_core.gate.promises import VALUE_CONSTRAINTS, promises
from dataraft_dagster.names import clashes, plain_name

SLA = "sla"
_SAMPLE_ROWS = 20
_CONTRACT = {
    "contract_schema": (("schema",), "The delivery has the contract's columns, and every record is a whole row."),
    "contract_delivery": (
        ("nonempty", "partition"),
        "The delivery is not empty, and its rows belong to its partition.",
    ),
    "contract_types": (("type",), "Every value has its column's type, or converts to it exactly."),
    "contract_not_null": (("not_null",), "Required columns hold no null."),
    "contract_key": (("unique_key", "unique"), "No two rows share the key, or a value of a unique column."),
    "contract_values": (VALUE_CONSTRAINTS, "Values keep to their bounds, allowed sets, patterns and lengths."),
}
_GROUP_OF = {kind: name for name, (kinds, _) in _CONTRACT.items() for kind in kinds}


@dataclass(frozen=True)
class CheckGroup:
    """One Dagster check, and the names of the gate's checks that it stands for."""

    name: str
    members: Sequence[str]
    description: str
    blocking: bool


def check_groups(product: Product) -> list[CheckGroup]:
    members: dict[str, list[str]] = {name: [] for name in _CONTRACT}
    for check in promises(product):
        if check not in product.rules:
            members[_GROUP_OF[check.partition(":")[0]]].append(check)
    groups = [CheckGroup(name, found, _CONTRACT[name][1], True) for name, found in members.items() if found]
    groups += [
        CheckGroup(plain_name(name), [name], rule.summary, rule.action != "warn")
        for name, rule in product.rules.items()
    ]
    rules = [(plain_name(name), f"the rule {name!r} of {product.id}") for name in product.rules]
    refuse(clashes([*((name, "a built-in check") for name in (*_CONTRACT, SLA)), *rules]))
    return groups


def gate_outcome(group: CheckGroup, result: Result, show_values: bool) -> dict[str, Any]:
    """Only a check that ran and passed is green. One that was waived, skipped or only warns is amber."""
    checks = [result.checks.get(name) or Check(name, "skipped", message="did not run") for name in group.members]
    notable = [check for check in checks if check.status != "passed" or check.failed]
    blocks = any(check.blocks for check in checks)
    worst = max(checks, key=lambda check: (check.blocks, check.status != "passed"))
    metadata: dict[str, Any] = {"status": worst.status}
    if len(checks) == 1:
        metadata |= {"failed": worst.failed, "total": worst.total}
    else:
        metadata |= {"checks": len(checks), **{check.name: check.failed for check in notable}}
    if result.reject_file and any(check.blocks or check.action == "quarantine" for check in notable):
        metadata["reject_file"] = dg.MetadataValue.path(result.reject_file)
    if show_values and result.findings and (broken := next((check for check in notable if check.failed), None)):
        sample = result.findings.failing_rows(broken.name, _SAMPLE_ROWS).to_pylist()
        records = [
            dg.TableRecord({name: None if cell is None else str(cell) for name, cell in row.items()}) for row in sample
        ]
        metadata |= {"failing_rows": dg.MetadataValue.table(records)} if records else {}
    return {
        "check_name": group.name,
        "passed": all(check.status == "passed" for check in checks),
        "severity": dg.AssetCheckSeverity.ERROR if blocks else dg.AssetCheckSeverity.WARN,
        "description": "\n\n".join(map(_sentence, notable[:20])) or None,
        "metadata": metadata,
    }


def sla_outcome(verdict: SlaVerdict) -> dict[str, Any]:
    """The fields that an `sla` check's result and its runless evaluation share."""
    due = f"{verdict.deadline:%Y-%m-%d %H:%M} UTC"
    metadata = {
        "status": verdict.status,
        "business_date": str(verdict.business_date),
        "deadline": verdict.deadline.isoformat(),
    }
    metadata |= {"delivered_at": verdict.delivered_at.isoformat()} if verdict.delivered_at else {}
    return {
        "check_name": SLA,
        "passed": verdict.status in ("met", "not_due"),
        "severity": dg.AssetCheckSeverity.ERROR if verdict.status == "missing" else dg.AssetCheckSeverity.WARN,
        "description": f"{verdict.business_date}: {standing(verdict).plain}. Due at {due}.",
        "metadata": {name: dg.MetadataValue.text(value) for name, value in metadata.items()},
    }


def _sentence(check: Check) -> str:
    count = f" ({check.failed:,} of {check.total:,} rows fail)" if check.total > 1 else ""
    return f"{check.name} {check.status}{count}: {check.message}"
