"""How a run stands at one moment. It is frozen: the executor makes a new one at each step."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal

from dataraft_core.commit.receipts import Receipt
from dataraft_core.definition.changes import ChangeCounts
from dataraft_core.definition.check import Check
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.made_from import gaps_of
from dataraft_core.definition.product import Product
from dataraft_core.definition.record import Record, Validation
from dataraft_core.definition.release import BundleRelease, Release
from dataraft_core.definition.slice import Gap
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DataRaftError
from dataraft_core.gate.findings import Findings
from dataraft_core.plan.plan import Plan

Status = Literal["running", "completed", "published", "cached", "blocked", "missing", "error"]


@dataclass(frozen=True, eq=False, repr=False)
class RunState:
    plan: Plan
    run_id: str
    record: Record
    started_at: datetime
    finished_at: datetime | None = None
    status: Status = "running"
    lifecycle: tuple[tuple[str, datetime], ...] = ()
    ports: Mapping[str, Receipt] = FrozenDict()
    unfinished: bool = False
    release: Release | None = None
    upstream: Mapping[str, Any] = FrozenDict()
    reject_file: str | None = None
    report_file: str | None = None
    error: BaseException | None = None
    failure: DataRaftError | None = None
    findings: Findings | None = None
    delivery: Delivery | None = None

    @property
    def definition(self) -> Product:
        return self.plan.product

    @property
    def product(self) -> str:
        """The product's id."""
        return self.plan.id

    @property
    def title(self) -> str:
        return self.plan.title(self.record.slice)

    @property
    def workdir(self) -> str:
        return self.plan.workdir.root.address

    @property
    def ok(self) -> bool:
        """Whether the status is `completed`, `published` or `cached`."""
        return self.status in ("completed", "published", "cached")

    @property
    def business_date(self) -> date | None:
        return self.record.business_date

    @property
    def partition(self) -> str | None:
        """The value that it is for, if the product has an `Each`."""
        return self.record.partition

    @property
    def gaps(self) -> list[Gap]:
        """The expected slices that its partial inputs lacked."""
        return gaps_of(self.product, self.record)

    @property
    def engine(self) -> str:
        return self.record.engine

    @property
    def digest(self) -> str | None:
        """Identifies the delivery: the product, the business date, and the inputs' content and how it was read."""
        return self.record.digest

    @property
    def inputs(self) -> Mapping[str, Mapping[str, Any]]:
        """What was read, by input name, and as `reference:<rule>` for references."""
        return FrozenDict(self.record.inputs)

    @property
    def rows_read(self) -> int:
        return self.record.rows_read

    @property
    def rows(self) -> int:
        """How many rows the gate did not set aside. Of changes, those that are inserted or updated."""
        return self.record.rows

    @property
    def rows_set_aside(self) -> int:
        """How many rows a rule quarantined."""
        return self.changes.set_aside if self.changes else self.rows_read - self.rows

    @property
    def rows_replaced(self) -> int | None:
        """How many published rows the delivery takes the place of. None if the first port does not say."""
        if self.changes:
            return self.changes.updated + self.changes.deleted
        return self.record.rows_replaced

    @property
    def changes(self) -> ChangeCounts | None:
        return self.record.changes

    @property
    def is_full_read(self) -> bool:
        """Whether it read all of a source of changes, and so deleted the rows that were not there."""
        return self.record.merge is not None and self.record.merge.reading == "full"

    @property
    def checks(self) -> Mapping[str, Check]:
        return FrozenDict(self.record.checks)

    @property
    def waivers(self) -> list[Mapping[str, Any]]:
        """Those that changed a verdict."""
        return list(self.record.waivers)

    @property
    def validation(self) -> Validation:
        """The gate's verdict in one word: `passed`, `warning`, `failed` or, with no contract, `unvalidated`."""
        return "failed" if self.status == "blocked" else self.record.validation

    @property
    def compared(self) -> Mapping[str, Mapping[str, Any]]:
        """For each rule that failed the whole table, the value of each side of its comparison."""
        return FrozenDict(self.findings.compared if self.findings else {})

    @property
    def rule_errors(self) -> dict[str, Exception]:
        """What each rule in `error` raised. Those of upstream products are named `<product>/<rule>`."""
        found: dict[str, Exception] = {}
        for prefix, run in (("", self), *((f"{product}/", run) for product, run in self.upstream.items())):
            if run.findings:
                found |= {prefix + name: error for name, error in run.findings.errors.items()}
        return found


@dataclass(frozen=True, eq=False, repr=False)
class BundleState(RunState):
    members: Mapping[str, RunState] = FrozenDict()
    release: BundleRelease | None = None  # type: ignore[assignment]

    @property
    def rows_set_aside(self) -> int:
        """How many rows the members' rules quarantined."""
        return sum(member.rows_set_aside for member in self.members.values())

    @property
    def rows_replaced(self) -> int | None:
        """How many published rows the members' deliveries take the place of."""
        return sum(member.rows_replaced or 0 for member in self.members.values() if member.status != "cached")

    @property
    def is_full_read(self) -> bool:
        """Whether it read all of a member's source of changes."""
        return any(member.is_full_read for member in self.members.values())
