"""Ending a tick in time. Dagster stops one after 60 seconds, and its cursor is then never stored."""

import time
from dataclasses import dataclass, field

SECONDS_A_TICK = 20.0


@dataclass(frozen=True)
class Budget:
    began: float = field(default_factory=time.monotonic)

    @property
    def is_spent(self) -> bool:
        """Whether the rest must wait for the next tick."""
        return time.monotonic() - self.began > SECONDS_A_TICK
