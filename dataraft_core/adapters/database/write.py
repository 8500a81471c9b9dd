"""One write to one table. All of it happens inside the caller's transaction."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.database import shape
from dataraft_core.adapters.database.names import TableName, unique_name
from dataraft_core.adapters.database.runs import Runs
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import ConflictError, KeyClashError, PublishError, choices
from dataraft_core.storage.scratch import Scratch


def write_table(
    session: Session, table: TableName, delivery: Delivery, context: Context, mode: str, adopt: bool
) -> dict[str, Any]:
    """Returns the receipt. A run that has written this table before gets its earlier one, and changes nothing."""
    keys = _spanning_keys(context, mode)
    partition = [(context.partition_by,)] if context.partition_by and mode == "replace" else []
    if not (stored := session.columns(table)):
        shape.create_table(session, table, delivery.schema)
        _Change.of(session, table, session.columns(table), delivery, context).insert()
        for columns in (*partition, *keys):
            session.create_index(table, unique_name(), columns)
        return Runs.of(session, table, context).record(context.run_id, delivery.rows, is_owner=True)

    runs = Runs.of(session, table, context)
    if receipt := runs.receipt(context.run_id):
        return receipt
    matched = shape.matched(delivery.schema, stored)
    added = [name for name in delivery.schema.names if name not in matched]
    is_owner = adopt or runs.owned()
    if not is_owner and (mode != "append" or added):
        refused = f"add the column {added[0]} to it" if mode == "append" else "replace its rows"
        raise ConflictError(
            f"{context.product} did not create the table {table.name}, so it will not {refused}. "
            "Name another table, or pass adopt=True to hand this one over."
        )
    if not runs.mark:
        for name in matched.keys() & itertools.chain(*partition, *keys):
            session.check_comparable(table, matched[name])
    for name in added:
        shape.add_column(session, table, delivery.schema.field(name))

    change = _Change.of(session, table, session.columns(table) if added else stored, delivery, context)
    if mode == "replace":
        change.delete(_partition_filter(session, stored, context))
    change.refuse_gaps(added)
    if mode == "upsert":
        change.merge(keys[0])
        for key in keys[1:]:
            change.refuse_clashes(key, allowed=1)
    else:
        for key in keys:
            change.refuse_clashes(key, allowed=0)
        change.insert()
    return runs.record(context.run_id, delivery.rows, is_owner)


def _partition_filter(session: Session, stored: Sequence[StoredColumn], context: Context) -> str:
    """A WHERE clause for the context's partitions, if it names any."""
    if not context.partition_by or context.partitions is None:
        return ""
    values = Delivery.of(pa.table({context.partition_by: pa.array(context.partitions)}))
    if not (columns := shape.matched(values.schema, stored)):
        raise PublishError(f"The table has no column {context.partition_by} yet, so its rows belong to no partition.")
    staged = session.stage(shape.fitted(session, values, columns))
    return f" WHERE {quote(columns[context.partition_by].name)} IN (SELECT c0 FROM {staged} AS s)"


def _spanning_keys(context: Context, mode: str) -> list[tuple[str, ...]]:
    """The unique column sets in which the delivery could clash with rows that stay. The contract's key is first."""
    keys = list(context.contract.unique.values()) if context.contract else []
    if mode != "replace":
        return keys
    return [key for key in keys if context.partition_by not in key] if context.partitions is not None else []


@dataclass(frozen=True)
class _Change:
    """Statements between the table, as `t`, and the staged delivery, as `s`."""

    session: Session
    table: TableName
    staged: str
    columns: dict[str, StoredColumn]
    context: Context

    @classmethod
    def of(
        cls, session: Session, table: TableName, stored: Sequence[StoredColumn], delivery: Delivery, context: Context
    ) -> "_Change":
        columns = shape.matched(delivery.schema, stored)
        return cls(session, table, session.stage(shape.fitted(session, delivery, columns)), columns, context)

    @functools.cached_property
    def target(self) -> str:
        return self.session.sql(self.table)

    def delete(self, where: str) -> None:
        """A foreign key within the table does no harm if all of its rows go."""
        if reached := [other.name for other in self.session.cascades(self.table) if where or other != self.table]:
            raise ConflictError(
                f"Replacing rows of {self.table.name} would also delete or change rows of {choices(reached)}, "
                "through a foreign key's ON DELETE action. Use mode='upsert', or drop that action."
            )
        self.session.rows(f"DELETE FROM {self.target}{where}")

    def insert(self, rest: str = "") -> None:
        names, values = ", ".join(map(self._stored, self.columns)), ", ".join(map(self._new, self.columns))
        self.session.rows(
            f"INSERT{self.session.strictly} INTO {self.target} ({names}) SELECT {values} FROM {self.staged} AS s{rest}"
        )

    def merge(self, key: Sequence[str]) -> None:
        changes = ", ".join(f"{self._stored(name)} = {self._new(name)}" for name in self.columns if name not in key)
        if changes and not self.context.overtaken:
            self.session.rows(
                f"UPDATE{self.session.strictly} {self.target} AS t SET {changes} "
                f"FROM {self.staged} AS s WHERE {self._on(key)}"
            )
        self.insert(f" LEFT JOIN {self.target} AS t ON {self._on(key)} WHERE t.{self._stored(key[0])} IS NULL")

    def refuse_clashes(self, key: Sequence[str], allowed: int) -> None:
        """Raise if the table holds any of the delivery's keys more than `allowed` times. NaN counts as null."""
        held = ", ".join(f"t.{self._stored(name)}" for name in key)
        floats = (name for name in key if self.columns[name].arrow in (pa.float32(), pa.float64()))
        test = self._on(key) + "".join(f" AND {self._new(name)} <> 'NaN'" for name in floats)
        clashes = self.session.read(
            f"SELECT {held} FROM {self.staged} AS s JOIN {self.target} AS t ON {test} "
            f"GROUP BY {held} HAVING count(*) > {allowed}",
            self.context.scratch or Scratch(),
        )
        if clashes.rows:
            raise KeyClashError(
                f"{clashes.rows:,} of the delivery's values of {choices(key)} are already in the table.",
                clashes.collect().rename_columns(list(key)),
            )

    def refuse_gaps(self, added: Sequence[str]) -> None:
        """Rows that stay would be null in a new column."""
        declared = self.context.contract.columns if self.context.contract else {}
        required = [name for name in added if name in declared and declared[name].required]
        if required and self.session.rows(f"SELECT 1 FROM {self.target} LIMIT 1"):
            raise PublishError(
                f"The new column {choices(required)} is required, but the table keeps rows without it. "
                "Make it optional, or add and fill it in the table first."
            )

    def _stored(self, name: str) -> str:
        return quote(self.columns[name].name)

    def _new(self, name: str) -> str:
        return f"s.c{list(self.columns).index(name)}"

    def _on(self, key: Sequence[str]) -> str:
        return " AND ".join(f"t.{self._stored(name)} = {self._new(name)}" for name in key)
