"""Judging a product's history rules, on the sample that the gate has taken."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dataraft_core.definition import sla
from dataraft_core.definition.check import Check
from dataraft_core.definition.history import History
from dataraft_core.gate.findings import Findings
from dataraft_core.history.baseline import Baseline, span_of, trusted
from dataraft_core.history.exact import FEWEST
from dataraft_core.history.finding import Finding
from dataraft_core.history.profile import Profile
from dataraft_core.plan.plan import Options, Plan

_TOLD = 5


def with_history(plan: Plan, findings: Findings, options: Options) -> tuple[Findings, Profile | None]:
    """Return the findings with the verdicts of the history rules, and the delivery's profile."""
    product, rules = plan.product, plan.product.history_rules
    if not rules or findings.sample is None:
        return findings, None
    profile = Profile.of(findings.sample, findings.kept.rows)
    checks, compared = dict(findings.checks), dict(findings.compared)
    if carried := {name: options.verdicts[name] for name in rules if name in options.verdicts}:
        return replace(findings, checks=checks | carried), profile
    day, past = options.business_date, []
    if not (reason := _obstacle(plan, findings, options)):
        span = span_of(product)
        past = trusted(plan.first_port.earlier_deliveries(options.slice, span, options.write), span)
        if len(past) < FEWEST:
            reason = f"needs {FEWEST} earlier deliveries, and has {len(past)}"
    for name, rule in rules.items():
        if reason:
            checks[name] = Check(name, "skipped", message=reason, action=rule.action)
            continue
        found = []
        # A pull that brings no changes is nothing unusual.
        if profile.rows or not product.changes:
            moment = day if day and not product.changes else sla.now()
            found = Baseline(product, rule.ignore, past, moment).findings(profile)
        checks[name] = _verdict(name, rule, found)
        if values := _values(found):
            compared[name] = values
    return replace(findings, checks=checks, compared=compared), profile


def _obstacle(plan: Plan, findings: Findings, options: Options) -> str | None:
    if not (plan.ports and plan.first_port.is_lake):
        return "needs a lake, which holds the earlier deliveries"
    if plan.product.period and not options.business_date:
        return "needs a business date"
    if plan.product.each and not options.partition:
        return "needs a partition"
    if any(check.blocks and name.partition(":")[0] in ("schema", "type") for name, check in findings.checks.items()):
        return "needs rows that have their columns and types"
    return None


def _verdict(name: str, rule: History, found: Sequence[Finding]) -> Check:
    if not found:
        return Check(name, "passed", 0, 1, rule.summary, rule.action)
    said = [finding.sentence for finding in found[:_TOLD]]
    if len(found) > _TOLD:
        said.append(f"and {len(found) - _TOLD} more findings")
    blocks = rule.action == "block" and found[0].is_strong
    return Check(name, "failed" if blocks else "warning", 1, 1, "; ".join([rule.summary, *said]), rule.action)


def _values(found: Sequence[Finding]) -> Mapping[str, str]:
    return {f"absent from {each.column}": each.value for each in found[:_TOLD] if each.value is not None}
