"""One JSON record for each run. It holds counts and guidance, never rows, cell values or credentials."""

import dataclasses
from typing import Any

from dataraft_core.definition.address import scrub
from dataraft_core.definition.lineage import Lineage, column_lineage
from dataraft_core.definition.product import safe_name
from dataraft_core.definition.types import type_name
from dataraft_core.errors import DataRaftError
from dataraft_core.execution.result import BundleResult, Result
from dataraft_core.storage.folder import Folder

FORMAT = 1


def describe_result(result: Result) -> dict[str, Any]:
    """Return a run as JSON-ready data."""
    product, more = result.definition, {}
    if isinstance(result, BundleResult):
        more["members"] = {id: describe_result(member) for id, member in result.members.items()}
    return {
        "run_id": result.run_id,
        "product": product.id,
        "owner": product.owner,
        "description": product.description,
        "status": result.status,
        "started_at": result.started_at.isoformat(),
        "finished_at": scrub(result.finished_at),
        "lifecycle": [{"state": state, "at": at.isoformat()} for state, at in result.lifecycle],
        **result.record.describe(),
        "validation": result.validation,
        "rows_replaced": result.rows_replaced,
        "columns": _columns(result),
        "column_lineage": {name: scrub(made) for name, made in lineage_of(result).items()},
        "ports": {name: scrub(dataclasses.asdict(receipt)) for name, receipt in result.ports.items()},
        "release": None if result.release is None else result.release.describe(),
        "upstream": {name: {"run_id": run.run_id, "status": run.status} for name, run in result.upstream.items()},
        "reject_file": result.reject_file,
        "report_file": result.report_file,
        "workdir": result.workdir,
        "error": result.failure and {"kind": type(result.failure).__name__, "message": str(result.failure)},
        **more,
    }


def lineage_of(result: Result) -> Lineage:
    """Return the input columns that each published column was made from, as far as SQL tells."""
    if not result.delivery:
        return {}
    inputs = {name: result.inputs.get(name, {}).get("columns", ()) for name in result.plan.inputs}
    traced = {name.casefold(): made for name, made in column_lineage(result.plan.transform, inputs).items()}
    return {name: traced[name.casefold()] for name in result.delivery.schema.names if traced.get(name.casefold())}


def record_of(result: Result) -> dict[str, Any]:
    return {"format": FORMAT, **describe_result(result)}


def write_evidence(folder: Folder, result: Result) -> None:
    folder.write_record(f"{result.run_id}.json", record_of(result), FORMAT)


def read_evidence(folder: Folder, run_id: str) -> dict[str, Any]:
    if (record := folder.read_record(f"{safe_name(run_id)}.json", FORMAT)) is None:
        raise DataRaftError(f"{folder.address} holds no run {run_id!r}. list_runs() shows those that it has.")
    return record


def list_evidence(folder: Folder) -> list[dict[str, Any]]:
    records = (folder.read_record(name, FORMAT) for name in folder.names() if name.endswith(".json"))
    return sorted(filter(None, records), key=lambda record: record["started_at"])


def _columns(result: Result) -> list[dict[str, Any]]:
    if not result.delivery:
        return []
    descriptions = {name: column.description for name, column in result.definition.columns.items()}
    return [
        {"name": field.name, "type": type_name(field.type), "description": descriptions.get(field.name)}
        for field in result.delivery.schema
    ]
