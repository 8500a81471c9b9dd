"""The record of what was checked, and that of a release. Only this module knows their stored keys."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date, datetime
from typing import Any, Literal, Self

from dataraft_core.definition.changes import ChangeCounts
from dataraft_core.definition.check import Check
from dataraft_core.definition.dates import as_business_date
from dataraft_core.definition.decision import Publishing
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.period import Period, partitioning, stored_period
from dataraft_core.definition.slice import WHOLE, ReplacesSlices, Slice

Validation = Literal["passed", "warning", "failed", "unvalidated"]

FORMAT = 3
"""Of a release's record in a lake."""
_AS_STORED = ("engine", "code_version", "contract", "partition_by", "rows_read", "rows", "inputs")
_NOTES = (
    *("workdir", "cache_key", "bypassed", "dagster_run_id", "rows_replaced", "parts", "withdrawn", "is_correction"),
    *("each", "partition", "file_names", "contents", "is_dated", "by", "reason", "account", "definition"),
    *("retention", "erased_through"),
)
_OF_A_RELEASE = ("id", "version", "run_id", "uri", "table_rows", "columns", "contracts", "partition_column", "files")
_OF_SOME_RELEASES = (
    "partitions",
    "rewritten",
    "last_period",
    "manifest",
    "waiting",
    "state_files",
    "waived_in",
    "bundle_version",
    "sequence",
    "sha256",
    "delivered_columns",
)
_PASSED_ON = ("business_date", "digest", "validation", "engine", "code_version", "partition_by", "sequence", "rollback")
"""What a port with a view learns of a delivery. Checks, waivers and inputs could name what the view leaves out."""
_BLANK: Mapping[str, Any] = {
    **dict.fromkeys(("business_date", "digest", "engine", "code_version", "contract", "partition_by")),
    "rows_read": 0,
    "rows": 0,
    "inputs": {},
    "checks": [],
    "waivers": [],
    "validation": "unvalidated",
}
"""What is known of rows that a target is handed outside a run."""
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
class Rollback:
    """Who published an earlier release's rows again, and why."""

    to: str
    by: str
    reason: str


@dataclass(frozen=True)
class Merged:
    """How changes were merged into their table."""

    key: list[str]
    order_by: str | list[str]
    reading: Any
    """`changes`, `full`, `mirror` or `restore`."""
    onto: str | None
    """The release that they were compared with."""
    rollbacks: int
    """How often the table had been rolled back by then."""
    cursor: Mapping[str, Any]
    dropped: Sequence[str] = ()
    """The columns that any earlier release had, and that this one lacks."""
    wins: Any = "order"
    """What decided between a delivered version and the stored one: `order`, `later` or `always`."""

    @property
    def order(self) -> list[str]:
        """The columns of `order_by`."""
        return list(one_or_many(self.order_by))


@dataclass(frozen=True)
class BundleRunName:
    """The run of a bundle of which a member's run is a part."""

    id: str
    run_id: str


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
    members: tuple[Validation, ...] = ()
    """For a bundle, the verdict of each member's gate. They are stored with the members."""
    verdict: Validation | None = None
    """The `validation` with which it was stored."""
    definition: Mapping[str, str] | None = None
    """A hash of the product's `code`, and one of its `checks`."""
    retention: Mapping[str, float] | None = None
    erased_through: int | None = None
    """The version of the last entry about an erasure that the lake's log had when the rows were checked."""
    workdir: str | None = None
    cache_key: str | None = None
    bypassed: str | None = None
    """A hash of the product's own ports, if the run went elsewhere."""
    dagster_run_id: str | None = None
    rollback: Rollback | None = None
    merge: Merged | None = None
    bundle: BundleRunName | None = None
    rows_replaced: int | None = None
    parts: Sequence[str] | None = None
    """A short hash of each file that was read, or of the inputs as a whole."""
    withdrawn: Mapping[str, str] | None = None
    """What withdrew each digest or part, the oldest first."""
    is_correction: bool | None = None
    each: Mapping[str, Any] | None = None
    """The product's `Each`, as it describes itself."""
    partition: str | None = None
    """The value that was delivered."""
    file_names: Mapping[str, str] | None = None
    """The part of each file that a pattern matched, by its name."""
    contents: str | None = None
    """A hash of the rows in any order, if a transform made them and they are few."""
    is_dated: bool | None = None
    """Whether what it reads depends on the business date."""
    by: str | None = None
    reason: str | None = None
    """Who the caller says ran it, and why."""
    account: str | None = None
    """The user of the process."""

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> Self:
        """Read a stored record."""
        return cls(**cls._fields_in({**_BLANK, **provenance}))

    @classmethod
    def _fields_in(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        found = {name: stored[name] for name in _AS_STORED}
        found |= {name: stored.get(name) for name in _NOTES}
        day = stored["business_date"]
        found["business_date"] = as_business_date(day) if day else None
        found["identity"] = Identity(functools.partial(str, stored["digest"])) if stored["digest"] else None
        found["checks"] = {check["name"]: Check(**check) for check in stored["checks"]}
        found["waivers"] = tuple(stored["waivers"])
        found["verdict"] = stored["validation"]
        for name, kind in (("changes", ChangeCounts), ("rollback", Rollback), ("merge", Merged)):
            if stored.get(name):
                found[name] = kind(**stored[name])
        if bundle := stored.get("bundle"):
            found["bundle"] = BundleRunName(bundle["id"], bundle["run_id"])
        return found

    @property
    def digest(self) -> str | None:
        return self.identity.digest if self.identity else None

    @property
    def blocked(self) -> bool:
        return any(check.blocks for check in self.checks.values())

    @property
    def tested_input(self) -> Mapping[str, Any]:
        """The dbt model whose very rows were delivered, if that has tests."""
        return next((described for described in self.inputs.values() if described.get("as_tested")), {})

    @property
    def validation(self) -> Validation:
        if self.blocked:
            return "failed"
        if self.members:
            verdicts = list(self.members)
            if any(check.status != "passed" for check in self.checks.values()):
                verdicts.append("warning")
            return min(verdicts, key=_WORST_FIRST.index)
        if self.tested_input.get("warnings") and not self.contract:
            return "warning"
        if not self.tested_input and not (self.checks and self.contract):
            return "warning" if self.waivers else "unvalidated"
        if all(check.status == "passed" for check in self.checks.values()):
            return "passed"
        return "warning"

    @property
    def key(self) -> list[str]:
        """The key for which the rows were checked."""
        return list(self.contract.get("key", ())) if self.contract else []

    @property
    def contract_identity(self) -> dict[str, Any] | None:
        """The contract's `version` and `fingerprint`."""
        return {part: self.contract[part] for part in ("version", "fingerprint")} if self.contract else None

    @functools.cached_property
    def period(self) -> Period | None:
        """The periods into which the table is divided, with the calendar that they had then."""
        return stored_period(self.partition_by) if isinstance(self.partition_by, Mapping) else None

    @property
    def slice(self) -> Slice:
        """The business date and the value that the run was for."""
        return Slice(self.business_date, self.partition)

    @property
    def each_column(self) -> str | None:
        """The column of the product's `Each`."""
        return self.each["column"] if self.each else None

    @property
    def division(self) -> ReplacesSlices:
        """How the table is divided."""
        return ReplacesSlices(self.period, self.each_column if self.period else partitioning(self.partition_by)[0])

    @property
    def input_slices(self) -> dict[str, tuple[Slice, ...]]:
        """The slices that were read of each input that is a product."""
        found = {}
        for name, described in self.inputs.items():
            if "slices" in described:
                found[name] = tuple(map(Slice.of, described["slices"]))
        return found

    def describe(self) -> dict[str, Any]:
        """Return what was read and found, as JSON-ready data."""
        return {
            "business_date": self.business_date and self.business_date.isoformat(),
            **({"each": self.each, "partition": self.partition} if self.each else {}),
            "digest": self.digest,
            "validation": self.validation,
            "checks": [check.describe() for check in self.checks.values()],
            "waivers": list(self.waivers),
            "changes": dict(vars(self.changes)) if self.changes else None,
            **{name: getattr(self, name) for name in _AS_STORED},
        }

    def provenance(self) -> dict[str, Any]:
        """Return the form in which it is stored with a delivery. It also says how the run came about."""
        notes = {name: getattr(self, name) for name in _NOTES}
        for name in ("rollback", "merge", "bundle"):
            if note := getattr(self, name):
                notes[name] = asdict(note)
        return self.describe() | {name: note for name, note in notes.items() if note is not None}


@dataclass(frozen=True, kw_only=True)
class ReleaseRecord(Record):
    """A delivery's record, with what its target noted when it made a release of it. Most fields are a lake's."""

    id: str = ""
    version: int = 0
    run_id: str = ""
    uri: str = ""
    published_at: datetime = datetime.min
    table_rows: int = 0
    columns: Mapping[str, str] = field(default_factory=dict)
    """The type of each of the table's columns."""
    delivered_columns: Sequence[str] | None = None
    """The delivery's own columns, if the table has others too or has them in another order."""
    contracts: Mapping[str, str] | None = None
    """The fingerprint of each contract version so far."""
    partition_column: str | None = None
    partitions: Sequence[Any] | None = None
    """Those that the delivery replaced."""
    last_period: Any = None
    files: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that it added."""
    rewritten: Mapping[str, str] = field(default_factory=dict)
    """For each file that a widening wrote again, the run that delivered its rows."""
    manifest: str | None = None
    waiting: str | None = None
    """The file of the rows that wait in quarantine."""
    state_files: Mapping[str, str] = field(default_factory=dict)
    waived_in: Sequence[str] = ()
    bundle_version: int | None = None
    sequence: int = 0
    """Its place in the order of deliveries."""
    sha256: str = ""
    """That of the rows of an `Rds` release."""
    publishing: Publishing | None = None
    """None unless the lake was the run's first port."""
    as_read: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The stored form from which it was read."""

    @classmethod
    def _fields_in(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        found = super()._fields_in(stored) | {"as_read": stored}
        found |= {name: stored[name] for name in (*_OF_A_RELEASE, *_OF_SOME_RELEASES) if name in stored}
        if "published_at" in stored:
            found["published_at"] = datetime.fromisoformat(stored["published_at"])
        if stored.get("publishing"):
            found["publishing"] = Publishing(**stored["publishing"])
        return found

    @functools.cached_property
    def slices(self) -> tuple[Slice, ...]:
        """The parts of the table that the delivery changed."""
        if self.merge:
            return (WHOLE,)
        return self.division.slices(self.partitions)

    def stored(self) -> dict[str, Any]:
        """Return the form in which a lake stores it, which users know as the release's `provenance`."""
        stored = self.provenance() | {"format": FORMAT, "published_at": self.published_at.isoformat()}
        stored |= {name: getattr(self, name) for name in (*_OF_A_RELEASE, "partitions", "rewritten")}
        stored |= {name: getattr(self, name) for name in _OF_SOME_RELEASES if getattr(self, name)}
        if self.merge:
            stored["waived_in"] = self.waived_in
        if self.publishing:
            stored["publishing"] = asdict(self.publishing)
        return stored


def with_sequence(provenance: Mapping[str, Any], sequence: int) -> dict[str, Any]:
    """Return a stored record with its delivery's place in the order."""
    return {**provenance, "sequence": sequence}


def through_view(provenance: Mapping[str, Any], contract: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """Return a stored record as a port gets it whose view gives so many rows under this contract."""
    shown = {name: value for name, value in provenance.items() if name in _PASSED_ON}
    if each := provenance.get("each"):
        # The view may leave out the other values.
        shown["each"] = {"column": each["column"]}
    return shown | {"contract": contract, "rows_read": rows, "rows": rows, "checks": [], "waivers": [], "inputs": {}}
