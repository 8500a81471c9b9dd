"""A table as changes find it: its rows, the keys that were deleted from it, and its cursor."""

import functools
from dataclasses import dataclass, field, replace

import pyarrow as pa

from dataraft_core.changes.keyed_files import KeyedFiles
from dataraft_core.definition.changes import Changes
from dataraft_core.definition.contract import Contract
from dataraft_core.definition.cursor import Cursor
from dataraft_core.definition.record import Merged
from dataraft_core.definition.release import Release
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery

ANNOUNCED = " announced"
"""The column which says that the source sent a delete, as opposed to a full read lacking the row.
Only such a delete keeps an older version from coming back."""


@dataclass(frozen=True, eq=False)
class Stored:
    rows: KeyedFiles
    deletes: KeyedFiles
    """The key and the order of each deleted row, so that an older version of it cannot come back."""
    contract: Contract
    changes: Changes
    release: Release | None = None
    cursor: Cursor = field(default_factory=Cursor)
    set_aside: Delivery | None = None
    """The rows that wait in quarantine, in the columns that they were stored with."""

    @classmethod
    def empty(cls, contract: Contract, changes: Changes) -> "Stored":
        """Return the table of a product that has no release yet."""
        columns = [contract.schema.field(name) for name in dict.fromkeys([*contract.key, *changes.order])]
        deletes = pa.schema([*columns, (ANNOUNCED, pa.bool_())])
        return cls(KeyedFiles(contract.schema, contract.key), KeyedFiles(deletes, contract.key), contract, changes)

    @property
    def order(self) -> list[str]:
        return self.changes.order

    @functools.cached_property
    def waiting(self) -> pa.Table:
        """The rows that wait in quarantine, in the table's columns."""
        return stacked(self.rows.schema, *filter(None, [self.set_aside])).collect()

    @property
    def key_and_order(self) -> list[str]:
        return [name for name in self.deletes.schema.names if name != ANNOUNCED]

    @property
    def has_other_contract(self) -> bool:
        """Whether its rows were checked under other promises than the product now makes."""
        earlier = self.release.record.contract_identity if self.release else None
        return earlier is not None and earlier["fingerprint"] != self.contract.fingerprint

    @property
    def release_id(self) -> str | None:
        return self.release.id if self.release else None

    @property
    def was_merged(self) -> bool:
        """Whether there is a release, and it was made from changes."""
        return self._merged is not None

    @property
    def _merged(self) -> Merged | None:
        return self.release.record.merge if self.release else None

    @property
    def rollbacks(self) -> int:
        """How often the table has been rolled back."""
        return self._merged.rollbacks if self._merged else 0

    @property
    def dropped(self) -> list[str]:
        """The columns that its release has, and that it is now read without."""
        released = self.release.record.columns if self.release else ()
        return [name for name in released if name not in self.rows.schema.names]

    @property
    def ever_dropped(self) -> list[str]:
        """Those that any of its releases had. A port that merges may still have their values."""
        earlier = self._merged.dropped if self._merged else ()
        return [name for name in dict.fromkeys([*earlier, *self.dropped]) if name not in self.rows.schema.names]

    def for_columns(self, schema: pa.Schema, is_whole: bool) -> "Stored":
        """Return the same table, read with a delivery's columns and types.

        It keeps its other columns, unless the delivery is the whole table and so shows that they are gone.
        """
        if not self.rows.rows and not self.set_aside:
            return replace(self, rows=replace(self.rows, schema=schema))
        own = [field for field in self.rows.schema if not is_whole or field.name in schema.names]
        columns = {field.name: field.type for field in (*own, *schema)}
        return replace(self, rows=replace(self.rows, schema=pa.schema(columns)))
