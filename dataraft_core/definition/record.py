"""The record of what was checked. Results, journals, releases, evidence and the cache all hold this one value."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from dataraft_core.definition.changes import ChangeCounts
from dataraft_core.definition.check import Check
from dataraft_core.definition.dates import as_business_date

Validation = Literal["passed", "warning", "failed", "unvalidated"]

_AS_STORED = ("engine", "code_version", "contract", "partition_by", "rows_read", "rows", "inputs")
_NOTES = (
    "workdir",
    "cache_key",
    "bypassed",
    "rollback",
    "dagster_run_id",
    "merge",
    "bundle",
    "rows_replaced",
    "parts",
    "withdrawn",
    "is_correction",
)
_WORST_FIRST = ("failed", "warning", "unvalidated", "passed")


@dataclass(frozen=True, eq=False)
class Identity:
    """Which delivery a record is about: a hash of the product's id, the business date and each input's content.

    It is worked out when it is first asked for, since a mere check can often do without.
    """

    compute: Callable[[], str]

    @functools.cached_property
    def digest(self) -> str:
        return self.compute()


@dataclass(frozen=True)
class Record:
    """What was read for one delivery, under which promises, and what the gate found. It holds no row."""

    business_date: date | None
    engine: str
    code_version: str | None
    contract: Mapping[str, Any] | None
    partition_by: Mapping[str, Any] | str | None
    identity: Identity | None = None
    inputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    rows_read: int = 0
    rows: int = 0
    checks: Mapping[str, Check] = field(default_factory=dict)
    waivers: tuple[Mapping[str, Any], ...] = ()
    changes: ChangeCounts | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)
    """How the run came about, such as who rolled it back and why. The names are those of `_NOTES`."""
    members: tuple[Validation, ...] = ()
    """For a bundle, the verdict of each member's gate. They are stored with the members."""

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> "Record":
        """Read the record that a journal or a release has stored."""
        day, counts = provenance["business_date"], provenance.get("changes")
        return cls(
            business_date=as_business_date(day) if day else None,
            identity=Identity(functools.partial(str, provenance["digest"])),
            checks={check["name"]: Check(**check) for check in provenance["checks"]},
            waivers=tuple(provenance["waivers"]),
            changes=ChangeCounts(**counts) if counts else None,
            notes={name: provenance[name] for name in _NOTES if name in provenance},
            **{name: provenance[name] for name in _AS_STORED},
        )

    @property
    def digest(self) -> str | None:
        return self.identity.digest if self.identity else None

    @property
    def blocked(self) -> bool:
        return any(check.blocks for check in self.checks.values())

    @property
    def validation(self) -> Validation:
        if self.blocked:
            return "failed"
        if self.members:
            verdicts = list(self.members)
            if any(check.status != "passed" for check in self.checks.values()):
                verdicts.append("warning")
            return min(verdicts, key=_WORST_FIRST.index)
        if not self.checks or not self.contract:
            return "warning" if self.waivers else "unvalidated"
        if all(check.status == "passed" for check in self.checks.values()):
            return "passed"
        return "warning"

    def describe(self) -> dict[str, Any]:
        """Return all but the notes, as JSON-ready data."""
        return {
            "business_date": self.business_date and self.business_date.isoformat(),
            "digest": self.digest,
            "validation": self.validation,
            "checks": [check.describe() for check in self.checks.values()],
            "waivers": list(self.waivers),
            "changes": dict(vars(self.changes)) if self.changes else None,
            **{name: getattr(self, name) for name in _AS_STORED},
        }

    def provenance(self) -> dict[str, Any]:
        """Return the form in which it is stored with a delivery."""
        return {**self.describe(), **self.notes}
