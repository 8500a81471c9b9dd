"""What a journal says of each port, as a result shows it."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from dataraft_core.commit.journal import Journal, PortStatus
from dataraft_core.commit.ledger import Ledger
from dataraft_core.definition.sla import SlaVerdict, Terms
from dataraft_core.plan.plan import Plan


@dataclass(frozen=True)
class Receipt:
    """One port's outcome.

    Attributes:
        port: The port's name.
        status: `published`, `superseded`, `pending`, `failed` or `unknown`.
        committed_at: When the port took the delivery.
        sla: How the business date stands against the port's SLA, if it has one.
        address: Where the rows went, without secrets.
        details: What the target reported.
        message: Why the port is not published.
    """

    port: str
    status: PortStatus = "pending"
    committed_at: datetime | None = None
    sla: SlaVerdict | None = None
    address: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    message: str = ""

    @property
    def finished(self) -> bool:
        """Whether a retry has nothing to do here."""
        return self.status in ("published", "superseded")


def receipts_of(plan: Plan, journal: Journal) -> dict[str, Receipt]:
    receipts, day = {}, journal.record.business_date
    for name, state in journal.ports.items():
        port, standing = plan.ports[name], None
        committed_at = datetime.fromisoformat(state.committed_at) if state.committed_at else None
        if port.sla and day:
            with contextlib.suppress(OSError):
                standing = Ledger(plan).standing(port, day)
            if not (standing and standing.delivered_at):
                standing = Terms.of(port.sla, day, plan.product.dated_by).judge(day, committed_at)
        receipts[name] = Receipt(
            name, state.status, committed_at, standing, state.address, state.details, state.message
        )
    return receipts
