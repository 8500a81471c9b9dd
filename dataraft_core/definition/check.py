"""A check's verdict on one delivery."""

from dataclasses import dataclass
from typing import Any, Literal

from dataraft_core.definition.rule import Action

CheckStatus = Literal["passed", "warning", "failed", "error", "waived", "skipped"]


@dataclass(frozen=True)
class Check:
    """What one of a product's checks found.

    Attributes:
        name: A rule's name, or that of a contract's check, such as `not_null:id`.
        status: The verdict. `failed` and `error` block the delivery.
        failed: How many rows broke it. A verdict on the whole table counts as one row.
        total: How many rows it judged.
        message: What was expected. It holds no cell value.
        action: What a failure leads to: `block`, `warn` or `quarantine`.
    """

    name: str
    status: CheckStatus
    failed: int = 0
    total: int = 0
    message: str = ""
    action: Action = "block"

    @property
    def blocks(self) -> bool:
        """Whether this verdict keeps the delivery from being published."""
        return self.status in ("failed", "error")

    def describe(self) -> dict[str, Any]:
        """Return the fields as JSON-ready data."""
        return dict(vars(self))
