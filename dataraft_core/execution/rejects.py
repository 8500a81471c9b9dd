"""The reject file: every row that blocked a run or was set aside, with the checks that it broke."""

import itertools

from dataraft_core.delivery.encoding import write_parquet
from dataraft_core.execution.result import Result
from dataraft_core.execution.workdir import Workdir


def write_rejects(result: Result, workdir: Workdir) -> None:
    """It is Parquet, so that values stay exact and no spreadsheet takes one for a formula."""
    if not result.findings or not result.findings.rejected:
        return
    folder, name = workdir.prepared("rejects") / result.product, f"{result.run_id}.parquet"
    chunks = result.findings.failing_chunks()
    first = next(chunks)
    with folder.writing(name) as path:
        write_parquet(itertools.chain([first], chunks), first.schema, str(path))
    result.reject_file = folder.uri(name)
