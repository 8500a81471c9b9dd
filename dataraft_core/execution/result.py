"""What a run did."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Literal

import pyarrow as pa

from dataraft_core.definition import sla
from dataraft_core.definition.check import Check
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.definition.sla import SlaVerdict
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.display.printed import Printed
from dataraft_core.errors import ContractError, DataRaftError, QualityError, UnfitError, wrap
from dataraft_core.execution.recalled import Recalled
from dataraft_core.gate.findings import Findings

Status = Literal["running", "completed", "published", "cached", "blocked", "missing", "error"]
PortStatus = Literal["pending", "published", "failed", "unknown", "superseded"]


@dataclass(frozen=True)
class Receipt:
    """One port's outcome. `details` is what its target reported, and `message` says why it is not published."""

    port: str
    status: PortStatus = "pending"
    committed_at: datetime | None = None
    sla: SlaVerdict | None = None
    address: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    message: str = ""

    @property
    def finished(self) -> bool:
        return self.status in ("published", "superseded")


@dataclass(eq=False, repr=False)
class Result(Printed):
    """The executor fills this in as the run goes; `status` is `running` only until the run returns."""

    definition: Product
    run_id: str
    business_date: date | None = None
    engine: str = "local"
    status: Status = "running"
    started_at: datetime = field(default_factory=lambda: sla.now())
    finished_at: datetime | None = None
    lifecycle: list[tuple[str, datetime]] = field(default_factory=list)
    """Each state that the run went through, and when it entered it."""
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What was read, by input name, and as `reference:<rule>` for references."""
    rows_read: int = 0
    rows: int = 0
    """The rows that the gate did not set aside."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    waivers: list[dict[str, Any]] = field(default_factory=list)
    ports: dict[str, Receipt] = field(default_factory=dict)
    release: Release | None = None
    upstream: dict[str, "Result"] = field(default_factory=dict)
    reject_file: str | None = None
    workdir: str | None = None
    error: BaseException | None = None
    """What went wrong. An adapter's own exception is kept here unchanged."""
    failure: DataRaftError | None = None
    """What `raise_for_status` raises. Its message is safe to log."""
    findings: Findings | None = None
    delivery: Delivery | None = None
    identify: Callable[[], str] | None = None

    @property
    def product(self) -> str:
        return self.definition.id

    @property
    def ok(self) -> bool:
        return self.status in ("completed", "published", "cached")

    @property
    def unfinished(self) -> bool:
        """Whether the rows are kept for ports that lack them. Those that the first port can never take are not."""
        waiting = [name for name, receipt in self.ports.items() if not receipt.finished]
        return bool(waiting) and not (
            isinstance(self.error, UnfitError) and waiting[0] == next(iter(self.definition.outputs))
        )

    @functools.cached_property
    def digest(self) -> str | None:
        """Identifies the delivery: the product, the business date and the content of the inputs."""
        return self.identify() if self.identify else None

    @property
    def validation(self) -> Literal["passed", "warning", "failed", "unvalidated"]:
        if self.status == "blocked" or any(check.blocks for check in self.checks.values()):
            return "failed"
        if not self.checks or not self.definition.contract:
            return "warning" if self.waivers else "unvalidated"
        return "passed" if all(check.status == "passed" for check in self.checks.values()) else "warning"

    @property
    def rule_errors(self) -> dict[str, Exception]:
        """What each rule in `error` raised. Those of upstream products are named `<product>/<rule>`."""
        found = dict(self.findings.errors) if self.findings else {}
        for product, result in self.upstream.items():
            found |= {
                f"{product}/{name}": error
                for name, error in (result.findings.errors if result.findings else {}).items()
            }
        return found

    def collect(self) -> pa.Table:
        """The rows that passed the gate. Raises the run's error if none did."""
        return self.checked().collect()

    def to_pandas(self) -> Any:
        return self.checked().to_pandas()

    def checked(self) -> Delivery:
        if self.delivery is None:
            self.raise_for_status()
            raise DataRaftError(f"Run {self.run_id} no longer holds its rows. Read them from one of its ports.")
        return self.delivery

    def failing_rows(self, name: str | None = None) -> pa.Table:
        """Every row that broke the named check or, with no name, a check that failed or quarantined."""
        return self._findings().failing_rows(name)

    def quarantined(self) -> pa.Table:
        return self._findings().quarantined()

    def raise_for_status(self) -> None:
        if self.failure:
            raise self.failure

    def fail(self, status: Status, failure: DataRaftError, cause: BaseException | None = None) -> None:
        self.status, self.failure, self.error, failure.result = status, failure, cause or failure, self

    def fail_with(self, kind: type[DataRaftError], doing: str, cause: BaseException, status: Status = "error") -> None:
        self.fail(status, wrap(kind, f"{self.title} {doing}", cause), cause)

    def block(self) -> None:
        broken = [check for check in self.checks.values() if check.blocks]
        kind = QualityError if all(check.name in self.definition.rules for check in broken) else ContractError
        lines = [f"{self.title} is blocked, and nothing was published."]
        lines += [f"- {check.name}: {_count(check)}{check.message}" for check in broken[:20]]
        lines += [f"- and {len(broken) - 20} more checks"] * (len(broken) > 20)
        lines += [f"The failing rows are in {self.reject_file}"] * bool(self.reject_file)
        self.delivery = None
        self.fail("blocked", kind("\n".join(lines)))

    @property
    def title(self) -> str:
        return f"{self.product} for {self.business_date}" if self.business_date else self.product

    def _findings(self) -> Findings | Recalled:
        if self.findings:
            return self.findings
        if self.delivery is None and self.reject_file and self.ok:
            raise DataRaftError(f"Run {self.run_id} holds no rows now. The failing ones are in {self.reject_file}")
        return Recalled(self.checks, self.checked(), self.reject_file)

    def __rich__(self) -> Any:
        from dataraft_core.execution.report import renderable

        return renderable(self)


def _count(check: Check) -> str:
    return f"{check.failed:,} of {check.total:,} rows break: " if check.total > 1 and check.name != "schema" else ""
