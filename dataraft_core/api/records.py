"""Looking at definitions, evidence and the standing of business dates."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import Any

from dataraft_core.api.planning import Path, evidence_folder, plan_for
from dataraft_core.api.values import Values
from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.definition.dates import as_instant
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.sla import SlaVerdict
from dataraft_core.definition.slice import Slice
from dataraft_core.errors import DefinitionError
from dataraft_core.execution.evidence import describe_result, list_evidence, read_evidence
from dataraft_core.execution.result import Result
from dataraft_core.plan.describe import describe, describe_part
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.folder import Folder


def inspect(subject: Any) -> dict[str, Any]:
    """Describe a definition, an adapter or a result, without reading anything.

    Returns:
        JSON-ready data with no secrets and no rows. That of a source or a target has its `capabilities`.
    """
    if isinstance(subject, Result):
        return describe_result(subject)
    return describe_part(subject) if isinstance(subject, str) else describe(subject)


def read_run(evidence: Path | None, run_id: str) -> dict[str, Any]:
    """Return one run's evidence record.

    Args:
        evidence: The evidence folder, or None for `DATARAFT_EVIDENCE`.
        run_id: The run.

    Raises:
        DataRaftError: The folder has no such run.
    """
    return read_evidence(_folder(evidence), run_id)


def list_runs(evidence: Path | None = None, product: str | None = None) -> list[dict[str, Any]]:
    """Return evidence records, oldest first.

    Args:
        evidence: The evidence folder. The default is `DATARAFT_EVIDENCE`.
        product: The id of the only product whose runs are wanted.
    """
    return [record for record in list_evidence(_folder(evidence)) if product in (None, record["product"])]


def sla_status(
    product: Product,
    business_date: date | str,
    *,
    partition: str | None = None,
    at: datetime | str | None = None,
    execution: ExecutionConfig | None = None,
) -> dict[str, SlaVerdict]:
    """Say how a business date stands, whether or not anything ran.

    Args:
        product: The product.
        business_date: The date, or the period.
        partition: A value of the product's `Each`. By default, the worst verdict of all that are expected.
        at: The moment at which to judge. The default is now.
        execution: Takes the place of the product's own, to name the workdir.

    Returns:
        The verdict of each port that has an SLA.
    """
    plan = plan_for(product, execution)
    day = plan.business_date(business_date)
    runs = Values(plan).expected(day) if partition is None else [Slice(day, plan.partition(partition))]
    worst: dict[str, SlaVerdict] = {}
    for verdicts in standings_of(plan, runs or [Slice(day)], at):
        worst |= {port: new for port, new in verdicts.items() if port not in worst or new.gravity > worst[port].gravity}
    return worst


def standings_of(
    plan: Plan, runs: Iterable[Slice], at: datetime | str | None = None
) -> Iterator[dict[str, SlaVerdict]]:
    """Yield, for each slice, the verdict of each port that has an SLA."""
    ports, instant = [port for port in plan.ports.values() if port.sla], as_instant(at)
    arrivals = Arrivals(plan)
    for run in runs:
        yield {port.name: arrivals.standing(port, run, instant) for port in ports}


def _folder(evidence: Path | None) -> Folder:
    if folder := evidence_folder(evidence):
        return folder
    raise DefinitionError("Name the evidence folder, or set DATARAFT_EVIDENCE.")
