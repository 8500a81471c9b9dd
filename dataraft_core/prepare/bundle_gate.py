"""A bundle's own checks: its rules, and the references between its members, on their tables as they would be."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dataraft_core.definition.check import Check
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.release import Release
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import DataRaftError, choices
from dataraft_core.gate.batch_checks import without_nan
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.gate import Gate
from dataraft_core.gate.promises import judge
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.prepare.afterwards import Afterwards

_NOTHING = Delivery(pa.schema([]), ())


@dataclass(frozen=True)
class Member:
    """A member, before and after a run of its bundle."""

    release: Release | None
    afterwards: Afterwards | None
    """None if it has never been delivered, or if its delivery is not fit to be looked at."""
    checks: Mapping[str, Check] | None = None
    """What its own gate found, if it is delivered."""


def check_bundle(
    plan: BundlePlan,
    members: Mapping[str, Member],
    others: Mapping[str, Delivery],
    context: Context,
    verdicts: Mapping[str, Check],
) -> Findings:
    """Judge the bundle's checks. `others` has the inputs of its rules that are no members."""
    tables = {id: member.afterwards.table for id, member in members.items() if member.afterwards}
    gate = Gate(plan.own.product, _NOTHING, {}, context, LocalEngine(), tables={**others, **tables}, verdicts=verdicts)
    for name, rule in plan.own.product.rules.items():
        if isinstance(rule, Reference):
            child, _ = plan.bundle.references[name]
            _check_reference(gate, name, rule, child, members)
            continue
        assert isinstance(rule, Rule)
        if name not in verdicts and (lacking := [table for table in rule.inputs if table not in gate.tables]):
            _skip(gate, name, rule, lacking)
        elif gate.can_run(name, rule, _NOTHING):
            gate.check_whole(name, rule, _NOTHING)
    return Findings(gate.checks, _NOTHING, _NOTHING, errors=gate.errors, compared=gate.compared)


def _check_reference(gate: Gate, name: str, rule: Reference, product: Product, members: Mapping[str, Member]) -> None:
    """Count the rows that the run would leave without a parent, beyond those that were let through that way."""
    child, parent = members[product.id], members[rule.to.id]
    unfit = {product.id: child, rule.to.id: parent}
    if lacking := [id for id, member in unfit.items() if member.checks is not None and not member.afterwards]:
        _skip(gate, name, rule, lacking)
        return
    if not (child.afterwards and parent.afterwards):
        gate.checks[name] = judge(name, 0, 0, gate.promises[name], rule)
        return
    parents, kept, new = parent.afterwards.table, child.afterwards.kept, child.afterwards.new
    try:
        among_kept = _orphans(gate, rule, kept, parents)
        if len(among_kept) and parent.release:
            # Counts will not do: a row that finds its parent would make up for one that loses it.
            among_kept = np.setdiff1d(among_kept, _orphans(gate, rule, kept, Delivery.of(parent.release.delivery())))
        among_new = len(_orphans(gate, rule, new, parents))
    except DataRaftError as error:
        gate.record_error(name, error)
        return
    own = (child.checks or {}).get(name.removeprefix(f"references/{product.id}/"))
    if own and own.action != "quarantine":
        among_new = max(among_new - own.failed, 0)
    rows = child.afterwards.table.rows
    gate.checks[name] = judge(name, len(among_kept) + among_new, rows, gate.promises[name], rule)


def _orphans(gate: Gate, rule: Reference, rows: Delivery | None, parents: Delivery) -> Positions:
    """Return the positions of the rows that have no parent."""
    if rows is None:
        return NO_POSITIONS
    test = gate.engine.reference(rows, rule.columns, parents, rule.target_columns)

    def in_batch(start: int, table: pa.Table) -> Positions:
        failing = test(start, without_nan(table))
        return NO_POSITIONS if failing is None else np.flatnonzero(failing) + start

    return np.concatenate([NO_POSITIONS, *rows.map(in_batch, rule.columns)])


def _skip(gate: Gate, name: str, rule: Rule | Reference, lacking: list[str]) -> None:
    message = f"needs {choices(lacking)}, which could not be read in its types"
    gate.checks[name] = Check(name, "skipped", message=message, action=rule.action)
