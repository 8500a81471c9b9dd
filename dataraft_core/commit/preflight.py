"""Asking every port, before any is written, whether it could ever take a delivery."""

from dataclasses import replace
from typing import Any

from dataraft_core.definition.check import Check
from dataraft_core.definition.protocols import Context, Update, left_out_test
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import PublishError, SuspectError, UnfitError, wrap
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.window import partitions_of


def preflight(checked: Checked) -> Checked:
    """Return the delivery ready to be committed, or blocked if a port finds it suspect.

    Raises:
        UnfitError: A port could never take it. One that is down is passed over, and fails when it is written.
    """
    plan, delivery, findings = checked.plan, checked.delivery, checked.findings
    assert delivery and findings
    context = replace(checked.context, partitions=_partitions(checked))
    accepted_by = []
    for name, port in plan.ports.items():
        try:
            if name not in checked.held and ask_port(port, *_question(port, plan, delivery, context)):
                accepted_by.append(name)
        except SuspectError as error:
            failed = Check(error.check, "failed", 1, 1, error.finding)
            return checked.with_findings(replace(findings, checks={**findings.checks, failed.name: failed}))
        except UnfitError as error:
            raise wrap(PublishError, f"the port {name} refuses it", error) from error
    return replace(checked, context=context, accepted_by=accepted_by)


def _partitions(checked: Checked) -> tuple[Any, ...] | None:
    """Return what the delivery replaces by its own rows. Its commit to a lake also looks at what is published."""
    plan, record = checked.plan, checked.record
    assert checked.delivery
    partitions = partitions_of(plan, record, checked.delivery)
    if plan.product.period and len(partitions or ()) > 1 and (not plan.follows_log or plan.engine != "local"):
        raise UnfitError("it has rows of closed periods, which need a Lake as the first port, and the local engine.")
    return partitions or (None if plan.product.period else partitions)


def _question(port: Port, plan: Plan, delivery: Delivery, context: Context) -> tuple[Delivery, Context]:
    """Return what a port is asked about. One that cannot merge will get the whole table, if that changes."""
    merge = context.merge
    context = plan.at_port(context, port)
    if not merge or port.is_first:
        return delivery, context
    if port.merges:
        had = [*merge.stored.rows.schema.names, *merge.stored.ever_dropped]
        return delivery, replace(context, update=Update("", is_left_out=left_out_test(had, ())))
    return merge.table if merge.makes_release else delivery, context


def ask_port(port: Port, delivery: Delivery, context: Context) -> bool:
    """Raise `UnfitError` if the port refuses the delivery. Returns whether it could tell."""
    try:
        port.preflight(*port.shown(delivery, context))
    except UnfitError:
        raise
    except Exception:
        raise_if_interrupted()
        return False
    return True
