"""What the gate found in changes: in the delivered rows, and in those that waited in quarantine."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa

from dataraft_core.changes.merge import Merge
from dataraft_core.definition.rule import Waiver
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.promises import is_without_order


@dataclass(frozen=True, eq=False)
class ChangeFindings(Findings):
    merge: Merge = field(kw_only=True)
    earlier: Findings = field(kw_only=True)
    """Those in the waiting rows, which have no place in this delivery."""

    @property
    def kept(self) -> Delivery:
        return self.merge.rows

    @property
    def rejected(self) -> int:
        return super().rejected + (self.earlier.rejected if self._shows_earlier else 0)

    def waive(self, waiver: Waiver, digest: str) -> Findings:
        """A row with no order has no place in the table, so no waiver lets it through."""
        firm = {name: check for name, check in self.checks.items() if is_without_order(check)}
        waived = super().waive(waiver, digest)
        return replace(waived, checks={**waived.checks, **firm})

    def quarantined(self) -> pa.Table:
        both = (Delivery.of(super().quarantined()), Delivery.of(self.earlier.quarantined()))
        return stacked(self.typed.schema, *both).collect()

    def failing_batches(self, name: str | None = None, limit: int | None = None) -> Iterator[pa.Table]:
        """The waiting rows come last, and have no `_row`."""
        for table in super().failing_batches(name, limit):
            yield table
            if limit is not None:
                limit = max(0, limit - table.num_rows)
        if self.earlier.rejected and self._shows_earlier:
            for earlier in self.earlier.failing_batches(name, limit):
                yield stacked(table.schema, Delivery.of(earlier.drop_columns("_row"))).collect()

    @property
    def _shows_earlier(self) -> bool:
        """They cannot stand in one table with a column that is shown as it was read."""
        return not any(name.startswith("type:") and rows for name, rows in self.failures.items())
