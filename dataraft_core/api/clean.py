"""Cleaning all that one product has stored."""

from datetime import UTC, datetime, timedelta

from dataraft_core.api.bundles import bundle_plan
from dataraft_core.api.planning import plan_for
from dataraft_core.commit.journaled.store import Store
from dataraft_core.commit.prune import Cleaning, prune_workdir
from dataraft_core.definition import sla
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.lake.clean import KEPT
from dataraft_core.lake.clean import clean as clean_table
from dataraft_core.lake.lake import check_retention
from dataraft_core.plan.plan import Plan


def clean(
    product: Product | Bundle,
    *,
    keep: int | None = None,
    older_than: timedelta = timedelta(0),
    apply: bool = False,
    execution: ExecutionConfig | None = None,
) -> Cleaning:
    """Clean a product's table in each lake among its ports, as `Lake.clean` does, and its part of the workdir.

    Args:
        product: The product, or a bundle. If it has no lake, it keeps its newest `keep` reject files.
        keep: How many of the newest releases stay: ten, unless the product's `Retention` names an age.
        older_than: Whatever is younger stays too.
        apply: Whether to remove anything. Without it, this is a preview.
        execution: Takes the place of the product's own, to name the workdir.

    Returns:
        The releases and files that were removed, or would be.

    Raises:
        LakeError: A table is damaged, or another program has changed it. Nothing of it is removed.
    """
    check_retention(keep, older_than)
    outcome = Cleaning(apply)
    if not isinstance(product, Bundle):
        _clean(plan_for(product, execution), keep, older_than, outcome)
        return outcome
    bundle = bundle_plan(product, execution)
    for plan in (*bundle.members.values(), bundle.own):
        _clean(plan, keep, older_than, outcome)
    return outcome


def _clean(plan: Plan, keep: int | None, older_than: timedelta, outcome: Cleaning) -> None:
    product, workdir = plan.product, plan.workdir
    tables = [port.raw.table(product.id) for port in plan.ports.values() if port.is_lake]
    tables = [table for table in tables if table.is_ours]
    for table in tables:
        clean_table(
            table, keep, older_than, workdir, outcome, plan.first_port.place(plan.context()).key, product.retention
        )
    if not tables:
        rejects = (workdir.folder("rejects") / product.id).entries()
        times = sorted(entry.mtime_ns for entry in rejects if entry.name.endswith(".parquet"))
        before = None
        if times:
            before = min(datetime.fromtimestamp(times[-(keep or KEPT) :][0] / 1e9 - 0.001, UTC), sla.now() - older_than)
        age = product.retention.rejects if product.retention else None
        prune_workdir(workdir, product.id, before, (), outcome, rejects_age=age)
    if (store := Store(plan)).is_shared and not (tables and plan.first_port.is_lake):
        prune_workdir(store.home.workdir, product.id, sla.now() - older_than, (), outcome)
