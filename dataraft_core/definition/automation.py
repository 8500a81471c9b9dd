"""What a project file says of when a product runs. Dagster acts on it."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Trigger:
    """One way in which a product's runs start.

    Attributes:
        kind: `on_arrival` of a file, on a `schedule`, or `after_inputs` have been published.
        options: Those of the sensor or the schedule.
    """

    kind: Literal["on_arrival", "schedule", "after_inputs"]
    options: dict[str, Any] = field(default_factory=dict)
