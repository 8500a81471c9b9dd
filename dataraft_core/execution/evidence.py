"""One JSON record for each run. It holds counts and guidance, never rows, cell values or credentials."""

from typing import Any

from dataraft_core.definition.product import safe_name
from dataraft_core.errors import DataRaftError
from dataraft_core.execution.describe import describe
from dataraft_core.execution.result import Result
from dataraft_core.storage.folder import Folder

FORMAT = 1


def record_of(result: Result) -> dict[str, Any]:
    return {"format": FORMAT, **describe(result)}


def write_evidence(folder: Folder, result: Result) -> None:
    folder.write_record(f"{result.run_id}.json", record_of(result), FORMAT)


def read_evidence(folder: Folder, run_id: str) -> dict[str, Any]:
    if (record := folder.read_record(f"{safe_name(run_id)}.json", FORMAT)) is None:
        raise DataRaftError(f"{folder.address} holds no run {run_id!r}. list_runs() shows those that it has.")
    return record


def list_evidence(folder: Folder) -> list[dict[str, Any]]:
    records = (folder.read_record(name, FORMAT) for name in folder.names() if name.endswith(".json"))
    return sorted(filter(None, records), key=lambda record: record["started_at"])
