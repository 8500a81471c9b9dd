"""A product's whole table, as it would be once a delivery is published."""

from dataclasses import dataclass

import pyarrow as pa

from dataraft_core.changes.merge import Merge
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.window import partitions_of


@dataclass(frozen=True)
class Afterwards:
    """A table in two parts. Either is None if it has no such rows."""

    kept: Delivery | None
    """The released rows that stay."""
    new: Delivery | None

    @classmethod
    def of(cls, checked: Checked, rows: Delivery, release: Release | None) -> "Afterwards":
        """Return the table that these rows of a run, and the release before it, make."""
        merge: Merge | None = checked.context.merge
        if merge:
            return cls(merge.stored.rows.without(merge.replaced) if merge.keeps_rows else None, merge.rows)
        return cls(kept_partitions(checked.plan, checked.record, rows, release), rows)

    @property
    def table(self) -> Delivery:
        if self.kept is None or self.new is None:
            whole = self.kept or self.new
            assert whole
            return whole
        # The lake has been asked, so each of the new types is the old one or wider.
        schema = pa.schema({field.name: field.type for field in (*self.kept.schema, *self.new.schema)})
        return stacked(schema, self.kept, self.new)


def kept_partitions(plan: Plan, record: Record, rows: Delivery, release: Release | None) -> Delivery | None:
    """Return the rows of a release's partitions that a delivery does not replace, if there are any."""
    if not (release and plan.product.partition_by and release.record.partition_by):
        return None
    replaced = set(partitions_of(plan, record, rows, release) or ())
    kept = Delivery.of(release.delivery([value for value in release.partitions() if value not in replaced]))
    return kept if kept.rows else None
