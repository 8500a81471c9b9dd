"""What a run is told of its commit: how far it has come, and each port's outcome."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from dataraft_core.definition import sla
from dataraft_core.definition.dates import as_instant
from dataraft_core.definition.release import Release
from dataraft_core.definition.sla import SlaVerdict
from dataraft_core.definition.types import type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DefinitionError
from dataraft_core.prepare.checked import Checked

PortStatus = Literal["pending", "published", "failed", "unknown", "superseded"]
State = Literal["begun", "publishing", "committed", "waiting", "ended"]

UNCHANGED = "unchanged"
"""In a receipt's details: the port held the rows already, so nothing was written."""
HELD, OVERTAKEN = "it was held back on purpose", "a later delivery has overtaken it"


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

    @classmethod
    def published(cls, port: str, address: str | None, answer: Mapping[str, Any]) -> "Receipt":
        """Return that of a write. A target may say when it committed. Anything but an instant stays a detail."""
        details, committed_at = dict(answer), sla.now()
        with contextlib.suppress(DefinitionError):
            if said := as_instant(details.get("committed_at")):
                committed_at = said
                del details["committed_at"]
        return cls(port, "published", committed_at, address=address, details=details)

    @property
    def finished(self) -> bool:
        """Whether a retry has nothing to do here."""
        return self.status in ("published", "superseded")


@dataclass(frozen=True)
class Progress:
    """A run has come this far. It may be an earlier run that is being finished on the way."""

    checked: Checked
    state: State
    receipts: Mapping[str, Receipt] = field(default_factory=dict)
    port: str | None = None
    error: Exception | None = None
    """Why it has ended before its last port. If a port is to blame, that is `port`."""
    closed: bool = False
    """The first port can never take the delivery, so its rows are not kept for a retry."""
    release: Release | None = None
    advice: str = ""


def cut_off(port: str) -> str:
    """Say what to do about a port whose outcome is unknown."""
    return (
        "an earlier write was cut off, and the target cannot say whether it landed. Look, then retry with "
        f"assume={{{port!r}: 'published'}} or assume={{{port!r}: 'failed'}}."
    )


def describe_view(rows: Delivery) -> dict[str, Any]:
    """Return what a receipt says of the rows that a port's view gave."""
    return {"rows": rows.rows, "columns": {column.name: type_name(column.type) for column in rows.schema}}
