"""Looking at definitions, evidence and the standing of business dates."""

from datetime import date, datetime
from typing import Any

from dataraft_core.api.run import Place, evidence_folder, settings_for
from dataraft_core.api.shorthand import resolved
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.sla import SlaVerdict, as_date, check_sla
from dataraft_core.errors import DefinitionError
from dataraft_core.execution.describe import describe
from dataraft_core.execution.evidence import list_evidence, read_evidence
from dataraft_core.execution.ledger import Ledger
from dataraft_core.storage.folder import Folder


def inspect(subject: Any) -> dict[str, Any]:
    """A definition, an adapter or a result as JSON-ready data, with no secrets and no rows."""
    return describe(subject)


def read_run(evidence: Place | None, run_id: str) -> dict[str, Any]:
    """One run's evidence record."""
    return read_evidence(_folder(evidence), run_id)


def list_runs(evidence: Place | None = None, product: str | None = None) -> list[dict[str, Any]]:
    """The evidence records, oldest first, of all products or of the one with this id."""
    return [record for record in list_evidence(_folder(evidence)) if product in (None, record["product"])]


def sla_status(
    product: Product,
    business_date: date | str,
    *,
    at: datetime | str | None = None,
    execution: ExecutionConfig | None = None,
) -> dict[str, SlaVerdict]:
    """The standing of a business date at each port that has an SLA, whether or not anything ran."""
    product, day = resolved(product), as_date(business_date)
    if not (promised := {name: output.sla for name, output in product.outputs.items() if output.sla}):
        return {}
    ledger = Ledger(product, settings_for(product, execution).workdir)
    return {name: check_sla(sla, day, ledger.first_delivery(name, day), at) for name, sla in promised.items()}


def _folder(evidence: Place | None) -> Folder:
    if folder := evidence_folder(evidence):
        return folder
    raise DefinitionError("Name the evidence folder, or set DATARAFT_EVIDENCE.")
