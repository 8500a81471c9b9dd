"""What a lake's log says that later ports are to get: with a release, or in an entry that changes no row."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from typing import Any, Literal

from dataraft_core.definition import sla
from dataraft_core.definition.dates import as_business_date

Kind = Literal["requested", "held", "abandoned", "reset"]
"""A reset is a request for the whole release, in place of all that the ports have and were owed."""


@dataclass(frozen=True)
class Publishing:
    """What a run asked of the ports after its lake."""

    ports: Mapping[str, str]
    """Each port that is owed the release, with a hash of its place, its options and its view."""
    order: Sequence[str]
    """The names of all of the run's ports."""
    started_at: str
    held: Sequence[str] = ()
    """The ports that get it only on request."""
    spared: Mapping[str, str] = field(default_factory=dict)
    """The ports that would add the rows a second time, each with the earlier run that sends them."""
    reject_file: str | None = None
    terms: Mapping[str, Any] = field(default_factory=dict)
    """What the lake's SLA asked of the business date."""


@dataclass(frozen=True)
class Decision:
    """What some ports are to get of a run's delivery. It takes the place of all that the log said of that before."""

    kind: Kind
    run_id: str
    release: int
    """The version of the release that has the rows."""
    ports: Mapping[str, str]
    """The fingerprint of each port, by its name."""
    business_date: date | None = None
    is_whole: bool = False
    """It is about all of the release's table, and not only the delivery that made it."""
    at: str = field(default_factory=lambda: sla.now().isoformat())

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Decision":
        day = stored["business_date"]
        return cls(**{**stored, "business_date": as_business_date(day) if day else None})

    def stored(self) -> dict[str, Any]:
        return {**asdict(self), "business_date": self.business_date.isoformat() if self.business_date else None}
