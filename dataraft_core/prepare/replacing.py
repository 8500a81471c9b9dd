"""What a delivery takes the place of in the first port, and the two checks that keep it from doing harm there.

Neither check is about the delivery itself, so a result lists one only if it has something to say.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, TypeVar

from dataraft_core.definition.changes import GUARDED_ROWS, MAX_DELETED
from dataraft_core.definition.check import Check
from dataraft_core.definition.product import WITHDRAWN
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.delivery.partitions import partition_sizes
from dataraft_core.errors import DataRaftError
from dataraft_core.gate.findings import Findings
from dataraft_core.plan.inputs import SourceInput
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.prepare import withdrawal

T = TypeVar("T")

_USUAL_SHARE = 0.5
_UNREADABLE = ("schema", "type", "partition", "nonempty")
"""If one of these checks blocks, the rows say nothing of what would be left."""


@dataclass
class Replacing:
    """One look at the first port. If that is down, the run goes on, so that its rows are retained for a retry."""

    plan: Plan
    options: Options
    is_unknown: bool = False

    @functools.cached_property
    def release(self) -> Release | None:
        """The current release."""
        if not (self.plan.keeps_releases and self.plan.first_port.has("release")):
            return None
        return self._asked(self.plan.first_port.current_release)

    @functools.cached_property
    def origin(self) -> Release | None:
        """The release that delivered the run's period or, if the product has none, the current one."""
        release, day = self.release, self.options.business_date
        if not (release and self.plan.product.period):
            return release
        if not (day and release.period):
            return None
        return self._asked(lambda: release.origin(day))

    @property
    def released_types(self) -> Mapping[str, str]:
        """The column types of the published rows that may stay, if the product may have undeclared columns."""
        product = self.plan.product
        if not (product.partition_by or product.changes) or (product.contract and not product.contract.allow_extra):
            return {}
        return self.release.provenance.get("columns", {}) if self.release else {}

    def withdrawn_by(self, record: Record) -> str | None:
        """Return what has withdrawn a delivery, if anything: `rollback` or `correction`."""
        if self._is_pull:
            return None
        withdrawn = self._withdrawn
        cause = withdrawn.get(str(record.digest)) if withdrawn else None
        if cause == withdrawal.CORRECTION and self._is_correction:
            return None
        return cause

    def judged(self, record: Record, findings: Findings, context: Context) -> tuple[Record, Findings]:
        """Return a record that notes what the delivery replaces, and the findings with the two checks."""
        options = self.options
        if not self.plan.ports or options.is_trial or (options.replayed and not options.write):
            return record, findings
        sizes = self._sizes(findings, context)
        before = self._asked(lambda: self._rows_before(findings, sizes, context)) if sizes else None
        notes = {**record.notes, **self._notes(record, sizes)}
        if before is not None:
            notes["rows_replaced"] = sum(before.values())
        checks = dict(findings.checks)
        if not options.replayed:
            found = [self._withdrawn_check(record), self._deletion_check(sizes, before or {})]
            checks |= {check.name: check for check in found if check}
        return replace(record, notes=notes), replace(findings, checks=checks)

    @property
    def _is_pull(self) -> bool:
        """Whether it reads changes from a cursor. A rollback rewinds that, so that they are read again."""
        plan = self.plan
        if not plan.product.changes or plan.is_overridden:
            return False
        return all(isinstance(each, SourceInput) and not each.adapter.has("snapshots") for each in plan.inputs.values())

    @property
    def _is_correction(self) -> bool:
        return self.plan.is_overridden and not self.options.has_arrived and not self.plan.product.changes

    @functools.cached_property
    def _withdrawn(self) -> withdrawal.Withdrawn:
        origin = self.origin
        if origin is None:
            return {}
        return self._asked(lambda: withdrawal.withdrawn_in(origin, self.plan.first_port)) or {}

    def _notes(self, record: Record, sizes: Mapping[Any, int]) -> dict[str, Any]:
        """Return what the new release must record, so that later runs know what is withdrawn."""
        notes: dict[str, Any] = {}
        withdrawn = self._withdrawn
        partitions = list(sizes) if self.plan.product.partition_by else None
        if restored := self.options.replayed:
            withdrawn = withdrawal.after_rollback(withdrawn, restored, partitions, self.plan.first_port)
        elif self._is_correction:
            notes["is_correction"] = True
            withdrawn = withdrawal.after_correction(withdrawn, self._origins(partitions))
        if withdrawn or restored:
            notes["withdrawn"] = withdrawal.handed_on(withdrawn, str(record.digest))
        return notes

    def _origins(self, partitions: Sequence[Any] | None) -> Sequence[Release]:
        release = self.release
        if release is None or bool(partitions) != bool(release.provenance["partition_by"]):
            return []
        return self._asked(lambda: release.origins(partitions)) or []

    def _sizes(self, findings: Findings, context: Context) -> dict[Any, int]:
        """Count the delivery's rows in each partition that it replaces. None stands for the whole table."""
        product = self.plan.product
        blocking = (name.partition(":")[0] for name, check in findings.checks.items() if check.blocks)
        if product.changes or any(kind in _UNREADABLE for kind in blocking):
            return {}
        rows = findings.kept
        if product.period:
            return {context.business_date: rows.rows} if context.business_date else {}
        if product.partition_column:
            return partition_sizes(rows, product.partition_column)
        return {None: rows.rows}

    def _rows_before(self, findings: Findings, sizes: Mapping[Any, int], context: Context) -> Mapping[Any, int] | None:
        """Count the rows that the first port has in these partitions. None if it cannot say, or replaces nothing."""
        port, product = self.plan.first_port, self.plan.product
        if port.mode != "replace":
            return None
        if self.plan.keeps_releases:
            return _rows_in(self.release, list(sizes) if product.partition_by else None)
        if not product.partition_by and product.max_deleted is None:
            return None
        context = replace(context, partitions=tuple(sizes) if product.partition_by else None)
        return port.rows_held(findings.kept, context)

    def _withdrawn_check(self, record: Record) -> Check | None:
        if not (cause := self.withdrawn_by(record)):
            return None
        message = (
            f"this very delivery was published before, and a {cause} replaced it. Publishing it again would undo "
            "that. Replace the source with the right data, or waive this check"
        )
        return Check(WITHDRAWN, "failed", 1, 1, message)

    def _deletion_check(self, sizes: Mapping[Any, int], before: Mapping[Any, int]) -> Check | None:
        product = self.plan.product
        if not sizes or (not product.partition_by and product.max_deleted is None):
            return None
        if self.is_unknown:
            return Check(MAX_DELETED, "skipped", message="needs the first port, which could not be read")
        share = _USUAL_SHARE if product.max_deleted is None else product.max_deleted
        least_kept = 1 - Fraction(str(share))
        shrunk = [name for name, rows in before.items() if rows >= GUARDED_ROWS and sizes[name] < rows * least_kept]
        if not shrunk:
            return None
        had = sum(before[name] for name in shrunk)
        left = sum(sizes[name] for name in shrunk)
        where = "the table"
        if product.partition_by:
            where = "a published partition" if len(shrunk) == 1 else f"{len(shrunk):,} published partitions"
        message = (
            f"must delete at most {share * 100:g}% of the rows that it replaces, but would leave {where} with "
            f"{left:,} of {had:,}. Send all of those rows again, or waive this check"
        )
        return Check(MAX_DELETED, "failed", 1, 1, message)

    def _asked(self, question: Callable[[], T]) -> T | None:
        """Return the first port's answer, or None if it gives none. A rollback cannot do without."""
        try:
            return question()
        except (DataRaftError, OSError):
            if self.options.replayed and self.options.write:
                raise
            self.is_unknown = True
            return None


def _rows_in(release: Release | None, partitions: Sequence[Any] | None) -> dict[Any, int]:
    if release is None:
        return {}
    if partitions is None:
        return {None: release.rows}
    return release.partition_rows(partitions) if release.provenance["partition_by"] else {}
