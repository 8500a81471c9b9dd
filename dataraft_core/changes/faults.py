"""The digest of a blocked pull. Its source keeps changing, so a waiver names what is wrong, and not all of the rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from dataraft_core.changes.findings import ChangeFindings
from dataraft_core.changes.progress import DOUBTED_ROWS
from dataraft_core.definition.changes import MAX_DELETED
from dataraft_core.definition.check import Check
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.delivery.digest import digest_of
from dataraft_core.gate.hashes import hashes_of
from dataraft_core.gate.rows import RowSet, positions_of

_SAMPLED_KEYS = 4
_SHARES = 13
"""No edge between thirteenths is a round share, at which one more row would make another fault."""


def fault_digest(product: Product, findings: ChangeFindings) -> str:
    """Return a hash that stays the same while the same checks fail for the same reasons."""
    faults = {name: _fault(product, findings, check) for name, check in findings.checks.items() if check.blocks}
    return digest_of(product.id, findings.merge.reading, faults)


def _fault(product: Product, findings: ChangeFindings, check: Check) -> list[Any]:
    merge, stored = findings.merge, findings.merge.stored
    if check.name == MAX_DELETED:
        # The keys with the least hashes stand for all, and seldom change when a few more are deleted.
        sample = _hashes(merge.deletes.select(stored.rows.key))[:_SAMPLED_KEYS]
        return [check.failed * _SHARES // max(check.total, 1), sample]
    failing = findings.failures.get(check.name, RowSet())
    if not failing or (check.name == stored.changes.order_check and len(failing) > DOUBTED_ROWS):
        # It is about the table as a whole, so it holds until that has another release.
        return [stored.release_id, check.failed if not failing else None]
    names, rule = findings.typed.schema.names, product.rules.get(check.name)
    if isinstance(rule, Reference):
        columns = list(rule.columns)
    elif isinstance(rule, Rule):
        columns = rule.sql.columns(names) if rule.sql else [name for name in names if name not in stored.order]
    else:
        columns = [check.name.partition(":")[2]]
    rows = findings.typed.take(positions_of(failing), [name for name in names if name in (*stored.rows.key, *columns)])
    return [check.failed, _hashes(rows)]


def _hashes(rows: pa.Table) -> list[int]:
    return np.sort(hashes_of(rows)).tolist() if rows.num_rows else []
