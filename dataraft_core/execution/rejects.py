"""The reject file: every row that blocked a run or was set aside, with the checks that it broke."""

import itertools

from dataraft_core.delivery.encoding import write_parquet
from dataraft_core.execution.result import Result
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.workdir import Workdir


def write_rejects(result: Result, workdir: Workdir) -> None:
    """It is Parquet, so that values stay exact and no spreadsheet takes one for a formula."""
    if not result.findings or not result.findings.rejected:
        return
    workdir.prepared("rejects")
    folder, name = _place(workdir, result.product, result.run_id)
    chunks = result.findings.failing_batches()
    first = next(chunks)
    with folder.writing(name) as path:
        write_parquet(itertools.chain([first], chunks), first.schema, str(path))
    result.reject_file = folder.uri(name)


def find_rejects(workdir: Workdir, product: str, run_id: str) -> str | None:
    """The reject file of an earlier run, if it wrote one here."""
    folder, name = _place(workdir, product, run_id)
    return folder.uri(name) if folder.file(name) else None


def _place(workdir: Workdir, product: str, run_id: str) -> tuple[Folder, str]:
    return workdir.folder("rejects") / product, f"{run_id}.parquet"
