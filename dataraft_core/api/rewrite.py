"""Writing a product's Parquet files again where they say more than their rows, as those of version 0.3.0 may."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dataraft_core.adapters.parquet import Parquet
from dataraft_core.adapters.rds.rds import Rds
from dataraft_core.api.bundles import bundle_plan
from dataraft_core.api.planning import plan_for
from dataraft_core.commit.arrivals import port_folder
from dataraft_core.definition.address import canonical
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.rewriting import fault_of, padded, rewritten
from dataraft_core.errors import MissingSourceError
from dataraft_core.lake import pins
from dataraft_core.lake.history import History
from dataraft_core.lake.release import file_damage
from dataraft_core.lake.table import Table
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.amendments import amend
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import locked
from dataraft_core.storage.scratch import Scratch


@dataclass
class Rewriting:
    """What `rewrite` did, or would do.

    Attributes:
        applied: Whether any file may have been changed.
        files: What was wrong with each file that was written again, or would be, by its address.
        left: A sentence for each file that someone must see to.
    """

    applied: bool
    files: dict[str, str] = field(default_factory=dict)
    left: list[str] = field(default_factory=list)


def rewrite(product: Product | Bundle, *, apply: bool = False, execution: ExecutionConfig | None = None) -> Rewriting:
    """Take all but the rows out of a product's Parquet files: those of every kept release, and of its ports.

    Only files that need it are changed. Every release reads as before, and `verify` and frozen reports still pass.

    Args:
        product: The product, or a bundle.
        apply: Whether to change anything. Without it, this is a preview.
        execution: Takes the place of the product's own.

    Returns:
        The files that were written again, or would be, and those that cannot be.

    Raises:
        LakeError: The log of a table is damaged.
    """
    outcome = Rewriting(apply)
    if isinstance(product, Bundle):
        plans = list(bundle_plan(product, execution).members.values())
    else:
        plans = [plan_for(product, execution)]
    for plan in plans:
        _rewrite_ports(plan, outcome)
    return outcome


def _rewrite_ports(plan: Plan, outcome: Rewriting) -> None:
    for port in plan.ports.values():
        target = port.raw
        if port.is_lake:
            _rewrite_table(target.table(plan.id), outcome)
        elif isinstance(target, Rds):
            for release in target.releases(plan.id):
                _rewrite_kept(release.private, {release.twin: release.record.sha256}, outcome)
        elif isinstance(target, Parquet) and (files := _files_of(target, plan.context())):
            # A run must not replace a file between its being read here and its being written.
            with locked(port_folder(plan, port), "turn"):
                for folder, name in files:
                    _rewrite_file(folder, name, outcome)


def _rewrite_table(table: Table, outcome: Rewriting) -> None:
    if not table.is_ours:
        return
    with pins.no_cleaning(table):
        history = History.of(table)
        names = history.files_of(history.records) & history.digests.keys()
        _rewrite_kept(table.folder, {name: history.digests[name] for name in sorted(names)}, outcome)


def _rewrite_kept(folder: Folder, digests: Mapping[str, str], outcome: Rewriting) -> None:
    """Amend the files of releases. Each keeps its size, by which Delta readers find its footer."""
    for name, recorded in digests.items():
        if damage := file_damage(folder, {name: recorded}):
            outcome.left += damage
            continue
        blob = Blob(folder.uri(name), (folder, name))
        if not (fault := fault_of(blob)):
            continue
        scratch = Scratch()
        copy = rewritten(blob, scratch)
        if copy.size > blob.size:
            outcome.left.append(f"In {blob.label}, {fault}. Publish its rows again, and clean.")
            continue
        outcome.files[blob.label] = fault
        if outcome.applied:
            amend(folder, name, recorded, padded(copy, blob.size, scratch))


def _files_of(target: Parquet, context: Context) -> list[tuple[Folder, str]]:
    try:
        found = target.listing(canonical(context.path(target.path).pattern()))
    except MissingSourceError:
        return []
    return [(folder, entry.name) for folder, entry in found]


def _rewrite_file(folder: Folder, name: str, outcome: Rewriting) -> None:
    blob = Blob(folder.uri(name), (folder, name))
    if not (fault := fault_of(blob)):
        return
    outcome.files[blob.label] = fault
    if outcome.applied:
        with folder.writing(name) as path:
            rewritten(blob, Scratch()).copy_to(path)
