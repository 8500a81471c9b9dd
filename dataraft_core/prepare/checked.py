"""A delivery that has been through the gate: what `prepare` gives, and `commit` takes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import datetime

import pyarrow as pa

from dataraft_core.changes.findings import ChangeFindings
from dataraft_core.changes.merge import Merge
from dataraft_core.definition import sla
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Record
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.gate.findings import Findings
from dataraft_core.history.profile import Profile
from dataraft_core.plan.plan import Plan


@dataclass(frozen=True, eq=False)
class Checked:
    plan: Plan
    context: Context
    record: Record
    delivery: Delivery | None = None
    """The rows that passed. None if the gate blocked them, or if their run is over and they are deleted."""
    findings: Findings | None = None
    """None for a retry, whose gate ran earlier."""
    reject_file: str | None = None
    started_at: datetime = field(default_factory=lambda: sla.now())
    held: Collection[str] = ()
    """The ports that are not to be written now."""
    accepted_by: Collection[str] = ()
    """The ports that have just said that they take the delivery."""
    deletes: pa.Table | None = None
    """Of a product with changes, whose `delivery` is the rows that are inserted or updated."""
    waiting: pa.Table | None = None
    """Of such a product, the rows that wait in quarantine afterwards."""
    again: Callable[[], "Checked"] | None = None
    """Takes such a run through its gate once more, against the release that is current by then."""
    log_position: int | None = None
    """Where the log of its lake ended when the run began, if that could be read."""
    may_end_failure: bool = True
    """False if it is known that the run before it did not fail."""
    profile: Profile | None = None
    """That of the rows that passed, if the product has a history rule."""

    @property
    def run_id(self) -> str:
        return self.context.run_id

    @property
    def is_new(self) -> bool:
        """Whether it comes straight from the gate."""
        return self.findings is not None

    def with_findings(self, findings: Findings) -> "Checked":
        """Return it with the gate's findings, and with their rows unless they block."""
        rows_read = findings.read.rows + len(findings.read.origin.flaws)
        record = replace(self.record, checks=findings.checks, rows_read=rows_read, rows=findings.kept.rows)
        checked = replace(self, record=record, findings=findings, delivery=None if findings.blocked else findings.kept)
        if isinstance(findings, ChangeFindings):
            return checked.with_merge(findings.merge)
        return checked

    def with_merge(self, merge: Merge) -> "Checked":
        """Return it with what its changes do to the table."""
        record = replace(self.record, changes=merge.counts, merge=merge.describe())
        return replace(
            self,
            record=record,
            context=replace(self.context, merge=merge),
            deletes=merge.deletes,
            waiting=merge.waiting,
        )
