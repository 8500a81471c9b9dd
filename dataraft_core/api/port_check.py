"""Comparing what ports hold with their lake's current release, row by row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from dataraft_core.api.planning import plan_for
from dataraft_core.api.run import check
from dataraft_core.definition.bundle import Bundle, products_in
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import WHOLE, Slice
from dataraft_core.definition.types import type_name
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.sql import fetch
from dataraft_core.display.text import counted
from dataraft_core.errors import choices
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.plan import Plan

_DIFFERENCES = """
    SELECT (SELECT count(*) FROM (FROM released EXCEPT ALL FROM held)) AS lacking,
           (SELECT count(*) FROM (FROM held EXCEPT ALL FROM released)) AS other
"""


@dataclass
class PortVerification:
    """What `verify_ports` found.

    Attributes:
        compared: How many tables and files were compared.
        findings: A sentence for each that differs, with the command that writes it again.
        skipped: A sentence for each port that could not be compared.
    """

    compared: int = 0
    findings: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether nothing differs."""
        return not self.findings


def verify_ports(
    products: Product | Bundle | Sequence[Product | Bundle], *, execution: ExecutionConfig | None = None
) -> PortVerification:
    """Read each port after a lake, and compare its rows with the current release's. Nothing is written.

    Args:
        products: Products or bundles.
        execution: Takes the place of the products' own.

    Returns:
        What differs, also through another program's change. That is a finding, not an exception.
    """
    outcome = PortVerification()
    for subject in one_or_many(products):
        own = subject.as_product.execution if isinstance(subject, Bundle) else None
        for product in products_in([subject]):
            plan = plan_for(product, execution or own)
            if plan.follows_log and (release := plan.first_port.current_release()):
                for port in plan.later_ports:
                    _verify(plan, port, release, subject.id, outcome)
    return outcome


def _verify(plan: Plan, port: Port, release: Release, run_as: str, outcome: PortVerification) -> None:
    if not port.has("read"):
        outcome.skipped.append(f"{_title(port)} cannot be read.")
        return
    # A port that adds rows also has the deliveries that the release has replaced.
    has_more = port.mode != "replace" and len(release.origins()) != release.record.sequence
    is_one_by_one, gone = port.dated or port.names_value(plan.context()), 0
    for run in _runs(plan, release) if is_one_by_one else [WHOLE]:
        if is_one_by_one and port.is_gone(plan.context(run=run)):
            gone += 1
            continue
        outcome.compared += 1
        parts = [run] if is_one_by_one else _runs(plan, release) if port.view else [WHOLE]
        released = [_as_sent(plan, port, release, part) for part in parts]
        if difference := _difference(plan, port, run, stacked(released[-1].schema, *released), has_more):
            request = "--reset"
            if run.period:
                request = f"--date {plan.product.label(run.period)}"
            place = f"{_title(port)} for {run.label(plan.product.dated_by)}" if any(run) else _title(port)
            command = f"dataraft sync {run_as} --port {port.name} {request}"
            outcome.findings.append(f"{place} {difference}. To write it again: {command}")
    if gone:
        outcome.skipped.append(
            f"{_title(port)} has no file for {counted(gone, 'partition')}, as when one is taken away."
        )


def _runs(plan: Plan, release: Release) -> Iterator[Slice]:
    """Yield what the runs were for whose rows a release holds."""
    if not (plan.product.period or plan.product.each):
        yield release.record.slice
        return
    for part in plan.change.slices(release.partitions()):
        origin = None if part.period else release.origin(part.value)
        yield origin.record.slice if origin else part


def _as_sent(plan: Plan, port: Port, release: Release, run: Slice) -> Delivery:
    """Return the rows that a port should have of a run, or of all."""
    own = plan.change.own(run).partition
    rows, contract = Delivery.of(release.delivery(None if own is None else [own])), plan.product.contract
    if contract and not contract.allow_extra:
        rows = rows.select([name for name in rows.schema.names if name in contract.columns])
    return port.shown(rows, plan.context(run=run))[0]


def _difference(plan: Plan, port: Port, run: Slice, released: Delivery, has_more: bool) -> str | None:
    columns = {each.name: Column(type_name(each.type), required=False) for each in released.schema}
    types = Contract(columns, allow_extra=True, allow_empty=True)
    context = replace(plan.context(run=run), contract=types, changes=None)
    read = check(Product(plan.id, lambda: port.as_source().read(context), contract=types))
    if read.status == "blocked":
        return f"has values that do not fit: {choices(name for name, each in read.checks.items() if each.blocks)}"
    if not read.ok:
        return f"cannot be read: {str(read.failure).partition('its source: ')[2].rstrip('.') or read.failure}"
    held = read.checked().select(released.schema.names)
    [counts] = fetch(_DIFFERENCES, {"released": released, "held": held}).to_pylist()
    told = []
    if counts["lacking"]:
        told.append(f"lacks {counted(counts['lacking'], 'row')} of the release")
    if counts["other"] and not has_more:
        told.append(f"has {counted(counts['other'], 'row')} that the release does not")
    return ", and ".join(told) or None


def _title(port: Port) -> str:
    return f"The port {port.name} of {port.product}"
