"""The reject file: every row that blocked a run or was set aside, with the checks that it broke."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataraft_core.commit.prune import FIRST_PORT
from dataraft_core.definition.check import Check
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import write_parquet
from dataraft_core.errors import DataRaftError
from dataraft_core.gate.findings import Findings
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.folder import split


def write_rejects(plan: Plan, run_id: str, findings: Findings) -> str:
    """Write the file, and return its address. It is Parquet, so that no spreadsheet takes a value for a formula."""
    folder, name = plan.workdir.prepared("rejects") / plan.id, f"{run_id}.parquet"
    batches = findings.failing_batches()
    first, notes = next(batches), {}
    if plan.ports:
        # One workdir may serve several lakes, and cleaning one must leave the others' files.
        notes[FIRST_PORT] = plan.first_port.place(plan.context()).key
    with folder.writing(name) as path:
        write_parquet(itertools.chain([first], batches), first.schema, str(path), notes)
    return folder.uri(name)


def find_rejects(plan: Plan, run_id: str) -> str | None:
    """Return the address of an earlier run's reject file, if it wrote one in this workdir."""
    folder, name = plan.workdir.folder("rejects") / plan.id, f"{run_id}.parquet"
    return folder.uri(name) if folder.file(name) else None


@dataclass(frozen=True)
class StoredRejects:
    """The failing rows of a retried or cached result. Its delivery passed, so they are the quarantined ones."""

    checks: Mapping[str, Check]
    delivery: Delivery
    reject_file: str | None

    def failing_rows(self, name: str | None = None) -> pa.Table:
        quarantining = [check.name for check in self.checks.values() if check.failed and check.action == "quarantine"]
        if name is None and quarantining:
            return self._rejects()
        if name in quarantining:
            rows = self._rejects()
            broken = rows["_checks"].combine_chunks()
            return rows.take(pc.list_parent_indices(broken).filter(pc.equal(broken.flatten(), name)))
        if any(check.name == name and check.failed for check in self.checks.values()):
            raise DataRaftError(
                f"This result comes from an earlier check, which kept no list of the rows that {name} tolerated. "
                "check() finds them again."
            )
        return Findings(self.checks, self.delivery, self.delivery).failing_rows(name)

    def quarantined(self) -> pa.Table:
        rows = self.failing_rows()
        names = rows.column_names[: rows.column_names.index("_checks")]
        # The reject file puts underscores after a column whose name it needs for one of its own.
        restored = [name if name in self.delivery.schema.names else name.rstrip("_") for name in names]
        return rows.select(names).rename_columns(restored)

    def _rejects(self) -> pa.Table:
        if self.reject_file:
            folder, name = split(self.reject_file)
            if folder.file(name):
                return pq.ParquetFile(pa.BufferReader(folder.read(name))).read()
        raise DataRaftError(
            "This result comes from an earlier check, whose reject file is not in the workdir. "
            "check() finds the rows again."
        )
