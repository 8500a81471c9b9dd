"""Keys that a port already holds in other partitions. Only it can see them, but they fail the contract's check."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dataraft_core.errors import KeyClashError
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.references import reference_test


def with_clash(findings: Findings, unique: Mapping[str, Sequence[str]], clash: KeyClashError) -> Findings:
    """Return the findings with a failure for each row that has one of the clashing keys."""
    columns, delivery = clash.values.column_names, findings.kept
    name = next((name for name, key in unique.items() if set(key) == set(columns)), "unique_key")
    is_free = reference_test(clash.values.cast(delivery.select(columns).schema))

    def clashing(start: int, table: pa.Table) -> Any:
        clashes = np.logical_and.reduce([column.is_valid().to_numpy() for column in table.columns])
        if (free := is_free(start, table)) is not None:
            clashes &= ~free
        return np.flatnonzero(clashes) + start

    return findings.fail(name, np.concatenate(list(delivery.map(clashing, columns))), str(clash))
